/*
 * loader.c
 *	  The SQL functions that read and move a loader's position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "api/lineage.h"
#include "api/loader.h"
#include "base/attempt.h"
#include "base/identity.h"
#include "catalog/cut.h"
#include "catalog/loader.h"
#include "catalog/loader_lock.h"
#include "retract/apply.h"
#include "retract/hold.h"
#include "state/capture.h"
#include "watch/claims.h"

#define RETRY_PAUSE_US 50000

static void
refuse_batch(const Loader *loader, Batch batch, const char *why, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("loader \"%s\" cannot advance from %lld to %lld", loader->name,
						   (long long) batch.from_height, (long long) batch.to_height),
					errdetail_internal("%s", why), errhint("%s", hint)));
}

/* Why a loader cannot take this batch, or NULL. "end" is the header with that hash. */
static const char *
batch_fault(const Loader *loader, Batch batch, BlockHash hash, const Header *end)
{
	if (batch.from_height < resume_height(loader))
		return "That height is already loaded.";
	if (batch.from_height > resume_height(loader))
		return "Lower heights are not loaded, or were retracted.";
	if (batch.to_height < batch.from_height)
		return "The range is reversed.";
	if (batch.to_height >= loader->held_from)
		return "A reorg has yet to retract its rows there.";
	if (end == NULL || end->status != STATUS_CANONICAL || end->height != batch.to_height)
		return psprintf("Block %s is %s.", hash.text,
						end ? "not canonical at that height" : "not recorded");
	return NULL;
}

/* Why recording a header has left no batch to take, or NULL. */
static const char *
outcome_fault(const Decision *decision, const Header *header)
{
	if (decision->outcome == OUTCOME_WAITING)
		return psprintf("Block %s waits for block %s at height %lld.", header->hash.text,
						decision->root->parent.text,
						(long long) decision->root->height - 1);
	if (decision->outcome == OUTCOME_HALTED)
		return psprintf("Block %s halts the chain: %s.", header->hash.text,
						decision->halt.reason);
	return NULL;
}

/* A cut may be lower than finality, and reads such a table through its undo log. */
static bool
has_state_in_a_cut(Chain *chain, const Loader *loader)
{
	List *guards = chain_has_cuts(chain) ? guard_list(chain) : NIL;
	ListCell *cell;

	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (guard->kind == GUARD_STATE && guard->loader_id == loader->id &&
			guard_is_in_a_cut(guard))
			return true;
	}
	return false;
}

/*
 * Claim the heights from its position up, which have been checked, and move it past them.
 */
void
take_batch(Chain *chain, Loader *loader, int64 to, const bytea *to_key, bool may_have_state)
{
	Batch batch = {.from_height = loader->position, .to_height = to};

	Assert(loader->position <= to && to < loader->held_from);
	batch.logged = to > chain->finalized_recorded ||
				   to > chain_released(chain, tip_height(chain)) ||
				   (may_have_state && has_state_in_a_cut(chain, loader));
	capture_open_batch(loader->id, batch_insert(loader, batch, to_key, false),
					   batch.logged);
	claim_heights(loader->id, batch.from_height, to);
	loader->position = to + 1;
}

/* The same for heights at which nothing is to be written. */
void
take_empty_batch(Loader *loader, int64 to, const bytea *to_key, bool may_extend)
{
	Batch batch = {0, loader->position, to, .logged = true, .is_empty = true};

	Assert(loader->position <= to && to < loader->held_from);
	if (!may_extend || !batch_extend_empty(loader, to, to_key))
		(void) batch_insert(loader, batch, to_key, false);
	loader->position = to + 1;
}

/* Refuses an event loader, whose worker would take the caller's blocks for loaded. */
static Loader *
lock_users_loader(Loader *peeked, int64 from)
{
	Loader *loader = loader_lock(peeked, from);
	char *table = NULL;

	if (loader->loads_events)
		table = private_string("SELECT min(g.tbl::text) FROM reorg_guard.event_table f"
							   " JOIN reorg_guard.guard g ON g.id = f.guard_id"
							   " WHERE g.loader_id = $1",
							   SQL_ARGS(int64_arg(loader->id)));
	if (table != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("loader \"%s\" loads event table %s", loader->name, table),
						errhint("Only the worker advances it. Add a loader of your own.")));
	return loader;
}

static void
release_now(void *arg)
{
	const Loader *loader = arg;
	Chain *chain = chain_lock(loader->chain->name);
	int guc_level = NewGUCNestLevel();

	wait_for_no_table();
	release_loader(chain, loader->id);
	AtEOXact_GUC(false, guc_level);
}

/* Is it held, and might it take this batch once it is released? */
static bool
hold_is_in_the_way(const Loader *peeked, Batch batch)
{
	const Loader *loader;

	if (peeked->held_from == NOT_HELD)
		return false;
	loader = loader_by_name(peeked->chain, peeked->name);
	return loader->held_from < Max(batch.to_height + 1, loader->position) &&
		   batch.from_height <= resume_height(loader);
}

/* Before the worker takes a batch. It fails rather than wait. */
void
release_for_worker(const Chain *chain, const char *name, int64 from, int64 to)
{
	Loader *loader = loader_peek(chain, name);

	if (hold_is_in_the_way(loader, (Batch){.from_height = from, .to_height = to}))
		release_now(loader);
}

static void
wait_for_tables(Chain *chain, const Loader *loader)
{
	List *guards = guard_list(chain);
	ListCell *cell;

	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (guard->loader_id != loader->id)
			continue;
		LockRelationOid(guard->relid, RowExclusiveLock);
		(void) find_all_inheritors(guard->relid, RowExclusiveLock, NULL);
	}
}

/*
 * Before a user's loader takes a batch. It waits for its tables, unless headers would too.
 */
static Loader *
peek_and_release(Chain *chain, const char *name, Batch batch)
{
	Loader *loader = loader_peek(chain, name);
	ErrorData *error;

	if (!hold_is_in_the_way(loader, batch))
		return loader;
	if (chain->held == NULL)
		wait_for_tables(chain, loader);
	error = attempt(release_now, loader);
	if (error == NULL)
		return loader;
	if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);

	/* The loader will ask again at once. */
	pg_usleep(RETRY_PAUSE_US);
	refuse_batch(loader, batch,
				 psprintf("A reorg has yet to retract its rows there: %s.", error->message),
				 "Roll back, and try again. reorg_health() says what is in the way.");
	pg_unreachable();
}

/*
 * What reorg_advance() checks once it has the loader's lock. Returns the chain as it is
 * now.
 */
Chain *
check_batch(Chain *chain, const Loader *loader, int64 from, int64 to, BlockHash hash)
{
	Batch batch = {.from_height = from, .to_height = to};
	const char *fault;

	/* We may have waited for a reorg. */
	chain = chain_read_again(chain);
	fault = batch_fault(loader, batch, hash, header_by_key(chain, hash.key));
	if (fault != NULL)
		refuse_batch(loader, batch, fault,
					 psprintf("Roll back, and resume from height %lld.",
							  (long long) resume_height(loader)));
	return chain;
}

SQL_FUNCTION(reorg_advance);

Datum
reorg_advance(PG_FUNCTION_ARGS)
{
	char *chain_name = name_arg(fcinfo, 0, "chain");
	int64 from = height_arg(fcinfo, 2, "from_height");
	int64 to = height_arg(fcinfo, 3, "to_height");
	BlockHash hash = required_hash_arg(fcinfo, 4, "to_hash");
	char *name = name_arg(fcinfo, 1, "loader");
	Chain *chain;
	Loader *loader;

	PreventCommandIfReadOnly("reorg_advance()");
	prevent_reentry();
	chain = chain_by_name(chain_name, LATEST);
	loader = peek_and_release(chain, name, (Batch){.from_height = from, .to_height = to});
	loader = lock_users_loader(loader, from);
	take_batch(check_batch(chain, loader, from, to, hash), loader, to, hash.key, true);
	PG_RETURN_INT64(to + 1);
}

SQL_FUNCTION(reorg_record_and_advance);

/*
 * It does both or fails. If it returned without advancing, a loader that did not look at
 * the result would write rows that no batch holds.
 */
Datum
reorg_record_and_advance(PG_FUNCTION_ARGS)
{
	char *chain_name = name_arg(fcinfo, 0, "chain");
	char *name = name_arg(fcinfo, 1, "loader");
	int64 from = height_arg(fcinfo, 2, "from_height");
	int64 to = height_arg(fcinfo, 3, "to_height");
	BlockHash hash = required_hash_arg(fcinfo, 4, "to_hash");
	BlockHash parent = hash_arg(fcinfo, 5, "parent_hash");
	BlockHash expected = hash_arg(fcinfo, 8, "expected_head");
	Header *header = given_header(to, hash, parent, fcinfo->args[6], fcinfo->args[7]);
	Batch batch = {.from_height = from, .to_height = to};
	Chain *chain;
	Loader *loader;
	const Header *end;
	const char *fault;

	prevent_reentry();
	chain = chain_lock(chain_name);
	check_expected_head(chain, expected);
	fault = outcome_fault(record_given(chain, header), header);
	end = header->status == STATUS_CANONICAL ? header : header_by_key(chain, hash.key);

	/* Only now, since a reorg takes every loader's lock in order, and may move this one. */
	loader = lock_users_loader(peek_and_release(chain, name, batch), from);
	if (fault == NULL)
		fault = batch_fault(loader, batch, hash, end);
	if (fault != NULL)
		refuse_batch(
			loader, batch, fault,
			"Roll back, record the header with reorg_record_block() and act on its "
			"outcome. Then go on from reorg_resume().");
	take_batch(chain, loader, to, hash.key, true);
	PG_RETURN_INT64(to + 1);
}

SQL_FUNCTION(reorg_resume);

Datum
reorg_resume(PG_FUNCTION_ARGS)
{
	Snapshot snapshot = IsolationUsesXactSnapshot() ? GetActiveSnapshot() : LATEST;
	Chain *chain = chain_by_name(name_arg(fcinfo, 0, "chain"), snapshot);

	PG_RETURN_INT64(
		height_after_release(chain, loader_by_name(chain, name_arg(fcinfo, 1, "loader"))));
}

SQL_FUNCTION(reorg_rewind);

Datum
reorg_rewind(PG_FUNCTION_ARGS)
{
	char *name = name_arg(fcinfo, 1, "loader");
	int64 height = height_arg(fcinfo, 2, "height");
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));
	RetractionPlan *plan;
	Loader *loader;

	prevent_reentry();
	plan = plan_repair(chain, name, height);
	loader = loader_in(plan->loaders, chain, name);
	apply_discreetly(plan, NULL);
	PG_RETURN_INT64(loader->position);
}

SQL_FUNCTION(reorg_guard_lock_loader);

/* reorg_guard.lock_loader(chain, loader) returns its id. It is then not held. */
Datum
reorg_guard_lock_loader(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));
	char *name = name_arg(fcinfo, 1, "loader");
	Loader *loader = loader_peek(chain, name);

	if (loader->held_from != NOT_HELD)
		release_loader(chain, loader->id);
	loader = loader_lock(loader, 0);

	/* Whatever changes its tables comes here first. This has the worker read them again. */
	CacheInvalidateRelcacheByRelid(store_oid(EVENT_TABLE_TABLE));
	PG_RETURN_INT64(loader->id);
}
