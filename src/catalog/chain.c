/*
 * chain.c
 *	  A chain's settings, its lock and its released height.
 *
 * Whatever changes a chain's lineage, settings or guards holds its lock until
 * commit. The lock order is chain, its loaders by name, then users' tables.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/values.h"
#include "base/version.h"
#include "catalog/chain.h"

/* The columns of reorg_guard.chain. */
enum
{
	COL_ID,
	COL_NAME,
	COL_LAG,
	COL_RETRACTION,
	COL_FORK_CHOICE,
	COL_MAX_DEPTH,
	COL_RELEASE_ON,
	COL_RELEASED_FLOOR,
	COL_RELEASED_PEAK,
	COL_SAFE_HEIGHT,
	COL_FINALIZED_HEIGHT,
	COL_WAITING,
	COL_HALTED_KEY,
	COL_HALTED_REASON,
	COL_BACKFILLED_BELOW,
	COL_KEEP_BLOCKS,
	COL_STALE_AFTER,
	COL_ACKNOWLEDGED_REORG,
	COL_PRUNED_BLOCKS,
	COL_NEXT_PRUNE_HEIGHT,
	COL_IS_CURRENT,
	COL_FINALIZED_RECORDED,
	COL_HALTED_CAUSE,
	COL_SPARSE_BELOW,
	COL_NEXT_PRUNE_NEEDED,
	COL_AFTER_1_1,
	COL_MAX_DROP,
	COL_LOW_KEY,
	COL_LOW_UNDER,
	COL_BREAK_HEIGHT,
	COL_DROPPED_FROM,
	COL_DROPPED_TO
};

/*
 * Row versions that our own transaction replaced cannot be cleaned up, and an
 * index scan would step over all of them again for every header. So we remember
 * where the live ones are, for as long as we hold the lock.
 */
static List *held_chains = NIL;

static void
forget_at_end(XactEvent event, void *arg)
{
	held_chains = NIL;
}

static void
forget_at_rollback(SubXactEvent event, SubTransactionId sub, SubTransactionId parent,
				   void *arg)
{
	ListCell *cell;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;

	/* Callers up the stack may still point to these. */
	foreach (cell, held_chains)
		((HeldChain *) lfirst(cell))->tip_ceiling = MAX_HEIGHT;
}

void
chain_init(void)
{
	RegisterXactCallback(forget_at_end, NULL);
	RegisterSubXactCallback(forget_at_rollback, NULL);
}

/* The words that a setting may take differ in their first letter. */
static char
initial(const StoreScan *scan, int column)
{
	return *VARDATA_ANY(DatumGetTextPP(column_datum(scan, column)));
}

static Chain *
chain_from_row(const StoreScan *scan, Snapshot snapshot)
{
	Chain *chain = palloc0(sizeof(Chain));
	char retraction = initial(scan, COL_RETRACTION);
	char release_on = initial(scan, COL_RELEASE_ON);

	chain->snapshot = snapshot;
	chain->tid = scan->slot->tts_tid;
	chain->id = column_int64(scan, COL_ID);
	chain->name = column_string(scan, COL_NAME);
	chain->lag = DatumGetInt32(column_datum(scan, COL_LAG));
	chain->retraction = retraction == 'o'	? RETRACT_OFF
						: retraction == 'd' ? RETRACT_DEFERRED
											: RETRACT_IMMEDIATE;
	chain->heaviest = initial(scan, COL_FORK_CHOICE) == 'h';
	chain->max_depth = DatumGetInt32(column_datum(scan, COL_MAX_DEPTH));
	chain->release_on = release_on == 'f'	? RELEASE_ON_FINALIZED
						: release_on == 's' ? RELEASE_ON_SAFE
											: RELEASE_ON_LAG;
	chain->keep_blocks = column_int64(scan, COL_KEEP_BLOCKS);
	chain->released_floor = column_int64(scan, COL_RELEASED_FLOOR);
	chain->released_peak = column_int64(scan, COL_RELEASED_PEAK);
	chain->safe_height = column_int64(scan, COL_SAFE_HEIGHT);
	chain->finalized_height = column_int64(scan, COL_FINALIZED_HEIGHT);
	chain->finalized_recorded = column_int64(scan, COL_FINALIZED_RECORDED);
	chain->waiting = column_bool(scan, COL_WAITING);
	chain->halted_key = column_copy(scan, COL_HALTED_KEY);
	chain->halt.reason = column_string(scan, COL_HALTED_REASON);
	if (!column_is_null(scan, COL_HALTED_CAUSE))
		chain->halt.cause = DatumGetChar(column_datum(scan, COL_HALTED_CAUSE));
	if (!column_is_null(scan, COL_MAX_DROP))
	{
		chain->max_drop = DatumGetInt32(column_datum(scan, COL_MAX_DROP));
		chain->dropped_from = column_int64(scan, COL_DROPPED_FROM);
		chain->dropped_to = column_int64(scan, COL_DROPPED_TO);
	}
	chain->sparse_below = column_int64(scan, COL_SPARSE_BELOW);
	chain->backfilled_below = column_int64(scan, COL_BACKFILLED_BELOW);
	return chain;
}

static HeldChain *
find_held(const char *name)
{
	ListCell *cell;

	foreach (cell, held_chains)
		if (strcmp(((HeldChain *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/* Try the row at "hint" first, if there is one. */
static Chain *
read_chain(const char *name, ItemPointer hint, Snapshot snapshot)
{
	StoreScan scan;
	Chain *chain = NULL;

	scan_begin(&scan, CHAIN_BY_NAME, snapshot);
	scan_where_name(&scan, 1, name);
	if (hint != NULL && scan_fetch(&scan, hint))
		chain = chain_from_row(&scan, snapshot);
	if (chain == NULL || strcmp(chain->name, name) != 0)
		chain =
			scan_next(&scan, ForwardScanDirection) ? chain_from_row(&scan, snapshot) : NULL;
	scan_end(&scan);

	if (chain == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("chain \"%s\" does not exist", name),
						errhint("Add it with reorg_add_chain(%s); reorg_status lists the "
								"chains.",
								quote_literal_cstr(name))));
	return chain;
}

Chain *
chain_by_name(const char *name, Snapshot snapshot)
{
	return read_chain(name, NULL, snapshot);
}

/* As it is now. That takes no index scan unless it has changed. */
Chain *
chain_read_again(Chain *chain)
{
	return read_chain(chain->name, &chain->tid, LATEST);
}

/* NULL if it has been dropped. */
Chain *
chain_by_id(int64 id, Snapshot snapshot)
{
	StoreScan scan;
	Chain *chain = NULL;

	scan_begin(&scan, CHAIN_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, id);
	if (scan_next(&scan, ForwardScanDirection))
		chain = chain_from_row(&scan, snapshot);
	scan_end(&scan);
	return chain;
}

/* The named chain, or with NULL every chain, by name. */
List *
chain_list(const char *name, Snapshot snapshot)
{
	StoreScan scan;
	List *chains = NIL;

	if (name != NULL)
		return list_make1(chain_by_name(name, snapshot));

	scan_begin(&scan, CHAIN_BY_NAME, snapshot);
	while (scan_next(&scan, ForwardScanDirection))
		chains = lappend(chains, chain_from_row(&scan, snapshot));
	scan_end(&scan);
	return chains;
}

static HeldChain *
remember(const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	HeldChain *held = palloc0(sizeof(HeldChain));

	held->name = pstrdup(name);
	held_chains = lappend(held_chains, held);
	MemoryContextSwitchTo(caller);
	return held;
}

Chain *
chain_lock(const char *name)
{
	HeldChain *held = find_held(name);
	Chain *chain;
	int64 locked_id;

	PreventCommandIfReadOnly("a change to a chain");
	PreventCommandIfParallelMode("a change to a chain");
	require_current_schema();

	/* While we wait, the chain may be dropped and added again. */
	chain = read_chain(name, held ? &held->tid : NULL, LATEST);
	do
	{
		locked_id = chain->id;
		LockDatabaseObject(store_oid(CHAIN_TABLE), (Oid) locked_id, 0, ExclusiveLock);
		chain = chain_read_again(chain);
	} while (chain->id != locked_id);

	if (held == NULL)
		held = remember(name);
	if (held->id != chain->id)
		held->tip_ceiling = MAX_HEIGHT;
	held->id = chain->id;
	held->tid = chain->tid;
	chain->held = held;
	return chain;
}

/* NULL if it has been dropped. */
Chain *
chain_lock_by_id(int64 id)
{
	Chain *chain;

	PreventCommandIfReadOnly("a change to a chain");
	LockDatabaseObject(store_oid(CHAIN_TABLE), (Oid) id, 0, ExclusiveLock);
	chain = chain_by_id(id, LATEST);
	return chain ? chain_lock(chain->name) : NULL;
}

void
chain_save(Chain *chain)
{
	StoreRow row = {0};

	row_set_int64(&row, COL_RELEASED_FLOOR, chain->released_floor);
	row_set_int64(&row, COL_RELEASED_PEAK, chain->released_peak);
	row_set_int64(&row, COL_SAFE_HEIGHT, chain->safe_height);
	row_set_int64(&row, COL_FINALIZED_HEIGHT, chain->finalized_height);
	row_set(&row, COL_WAITING, BoolGetDatum(chain->waiting));
	row_set_pointer(&row, COL_HALTED_KEY, chain->halted_key);
	row_set_string(&row, COL_HALTED_REASON, chain->halt.reason);
	row_set(&row, COL_HALTED_CAUSE, CharGetDatum(chain->halt.cause));
	row.isnull[COL_HALTED_CAUSE] = chain->halt.cause == HALT_NONE;
	row_set_int64(&row, COL_FINALIZED_RECORDED, chain->finalized_recorded);
	row_set_int64(&row, COL_SPARSE_BELOW, chain->sparse_below);
	row_set_int64(&row, COL_BACKFILLED_BELOW, chain->backfilled_below);
	row_set_int64(&row, COL_DROPPED_FROM, chain->dropped_from);
	row_set_int64(&row, COL_DROPPED_TO, chain->dropped_to);
	chain->tid = store_update(CHAIN_TABLE, &chain->tid, &row);
	chain->held->tid = chain->tid;
}

/* A branch that max_drop keeps out has grown to this head, while ours stood still. */
void
chain_note_low_rival(Chain *chain, const bytea *key, int64 tip_height)
{
	StoreRow row = {0};

	row_set_pointer(&row, COL_LOW_KEY, key);
	row_set_int64(&row, COL_LOW_UNDER, tip_height);
	chain->held->tid = chain->tid = store_update(CHAIN_TABLE, &chain->tid, &row);
}

/* The header above this height names another parent than the one recorded there. */
void
chain_note_break(Chain *chain, int64 height)
{
	StoreRow row = {0};

	row_set_int64(&row, COL_BREAK_HEIGHT, height);
	chain->held->tid = chain->tid = store_update(CHAIN_TABLE, &chain->tid, &row);
}

/* NO_HEIGHT if nothing is released. */
int64
chain_released(const Chain *chain, int64 tip_height)
{
	int64 height = tip_height - chain->lag;

	if (chain->release_on == RELEASE_ON_FINALIZED)
		height = Min(height, chain->finalized_height);
	else if (chain->release_on == RELEASE_ON_SAFE)
		height = Min(height, Max(chain->safe_height, chain->finalized_height));
	return Max(height, chain->released_floor);
}

bool
chain_is_followed(const Chain *chain)
{
	return store_has(FOLLOWER_BY_CHAIN, chain->id, chain->snapshot);
}

/*
 * A mark above the tip is kept, as a loader of history needs. But it may be a mistake, and
 * names no block that we know, so nothing that is lost for good may rest on it.
 */
void
chain_raise_finality(Chain *chain, int64 safe, int64 finalized, int64 tip_height)
{
	int64 recorded = finalized <= tip_height ? finalized : NO_HEIGHT;

	if (safe <= chain->safe_height && finalized <= chain->finalized_height &&
		recorded <= chain->finalized_recorded)
		return;
	chain->safe_height = Max(chain->safe_height, safe);
	chain->finalized_height = Max(chain->finalized_height, finalized);
	chain->finalized_recorded = Max(chain->finalized_recorded, recorded);
	chain_save(chain);
}

SQL_FUNCTION(reorg_guard_chain_id);

/* reorg_guard.chain_id(chain) */
Datum
reorg_guard_chain_id(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(chain_by_name(name_arg(fcinfo, 0, "chain"), GetActiveSnapshot())->id);
}

SQL_FUNCTION(reorg_guard_id_of_chain);

/* reorg_guard.id_of_chain(name): NULL if there is none, and not an error. */
Datum
reorg_guard_id_of_chain(PG_FUNCTION_ARGS)
{
	StoreScan scan;
	int64 id;

	scan_begin(&scan, CHAIN_BY_NAME, GetActiveSnapshot());
	scan_where_name(&scan, 1, TextDatumGetCString(PG_GETARG_DATUM(0)));
	fcinfo->isnull = !scan_next(&scan, ForwardScanDirection);
	id = fcinfo->isnull ? 0 : column_int64(&scan, COL_ID);
	scan_end(&scan);
	return Int64GetDatum(id);
}
