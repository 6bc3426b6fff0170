/*
 * loader.c
 *	  The SQL functions that read and move a loader's position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "api/loader.h"
#include "base/identity.h"
#include "catalog/cut.h"
#include "catalog/loader.h"
#include "retract/apply.h"
#include "state/capture.h"

static void
refuse_batch(const Loader *loader, int64 from, int64 to, const char *why)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("loader \"%s\" cannot advance from %lld to %lld", loader->name,
						   (long long) from, (long long) to),
					errdetail_internal("%s", why),
					errhint("Roll back, and resume from height %lld.",
							(long long) loader->position)));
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

/* What reorg_advance() does. */
void
advance_loader(const char *chain_name, const char *name, int64 from, int64 to,
			   BlockHash hash)
{
	Batch batch = {.from_height = from, .to_height = to};
	Loader *loader;
	Chain *chain;
	Header *end;

	PreventCommandIfReadOnly("reorg_advance()");
	prevent_reentry();
	loader = loader_lock(chain_by_name(chain_name, LATEST), name);

	/* Read again: we may have waited for a reorg. */
	chain = chain_by_name(chain_name, LATEST);
	end = header_by_key(chain, hash.key);
	if (from != loader->position)
		refuse_batch(loader, from, to,
					 from < loader->position
						 ? "That height is already loaded."
						 : "Lower heights are not loaded, or were retracted.");
	if (to < from)
		refuse_batch(loader, from, to, "The range is reversed.");
	if (end == NULL || end->status != STATUS_CANONICAL || end->height != to)
		refuse_batch(loader, from, to,
					 psprintf("Block %s is %s.", hash.text,
							  end ? "not canonical at that height" : "not recorded"));

	batch.logged = to > chain->finalized_recorded ||
				   to > chain_released(chain, tip_height(chain)) ||
				   has_state_in_a_cut(chain, loader);
	capture_open_batch(loader->id, batch_insert(loader, batch, hash.key, false),
					   batch.logged);
}

SQL_FUNCTION(reorg_advance);

Datum
reorg_advance(PG_FUNCTION_ARGS)
{
	char *chain_name = name_arg(fcinfo, 0, "chain");
	int64 from = height_arg(fcinfo, 2, "from_height");
	int64 to = height_arg(fcinfo, 3, "to_height");
	BlockHash hash = required_hash_arg(fcinfo, 4, "to_hash");

	advance_loader(chain_name, name_arg(fcinfo, 1, "loader"), from, to, hash);
	PG_RETURN_INT64(to + 1);
}

SQL_FUNCTION(reorg_resume);

Datum
reorg_resume(PG_FUNCTION_ARGS)
{
	Snapshot snapshot = IsolationUsesXactSnapshot() ? GetActiveSnapshot() : LATEST;
	Chain *chain = chain_by_name(name_arg(fcinfo, 0, "chain"), snapshot);

	PG_RETURN_INT64(loader_by_name(chain, name_arg(fcinfo, 1, "loader"))->position);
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

	/* It will load whatever its tables have lost from there up. */
	private_run("SELECT reorg_guard.forgive_losses($1, $2)",
				SQL_ARGS(int64_arg(loader->id), int64_arg(loader->target)), NULL, NULL);
	apply_plan(plan, NULL);
	PG_RETURN_INT64(loader->position);
}
