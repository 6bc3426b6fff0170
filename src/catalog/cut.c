/*
 * cut.c
 *	  A cut: the height at which several tables are read together.
 *
 * Cuts are made and moved in SQL. This is what views read, and how a change to lineage or
 * to a loader lowers them in its own transaction.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/query.h"
#include "catalog/cut.h"
#include "catalog/write.h"

#define EVERY_GUARD INT64CONST(-1)

/* The columns of reorg_guard.cut. */
enum
{
	COL_ID,
	COL_HEIGHT,
	COL_CHAIN_ID
};

/* The columns of reorg_guard.cut_table. */
enum
{
	MEMBER_GUARD_ID,
	MEMBER_CUT_ID,
	MEMBER_VIEW
};

/* As of the query's snapshot. NO_HEIGHT if nothing is whole yet. */
int64
cut_height(int64 cut_id)
{
	Snapshot snapshot = GetActiveSnapshot();
	StoreScan scan;
	int64 chain_id;
	int64 height;

	scan_begin(&scan, CUT_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, cut_id);
	if (!scan_next(&scan, ForwardScanDirection))
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("cut %lld does not exist in this snapshot", (long long) cut_id),
			 errhint(
				 "Start a new transaction. After a partial restore, add the cut again.")));
	height = column_int64(&scan, COL_HEIGHT);
	chain_id = column_int64(&scan, COL_CHAIN_ID);
	scan_end(&scan);

	if (unlikely(chain_has_removals(chain_id, snapshot)))
		return private_read_int64("SELECT reorg_guard.height_after_removals($1)",
								  SQL_ARGS(int64_arg(cut_id)));
	return height;
}

/* InvalidOid if it has none in that cut. Like the catalogs, this goes by no old snapshot.
 */
Oid
cut_view(int64 cut_id, const Guard *guard)
{
	StoreScan scan;
	Oid view = InvalidOid;

	scan_begin(&scan, CUT_MEMBER_BY_GUARD, SnapshotSelf);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	scan_where(&scan, 2, BTEqualStrategyNumber, cut_id);
	if (scan_next(&scan, ForwardScanDirection) && !column_is_null(&scan, MEMBER_VIEW))
		view = DatumGetObjectId(column_datum(&scan, MEMBER_VIEW));
	scan_end(&scan);
	return view;
}

bool
chain_has_cuts(const Chain *chain)
{
	return store_has(CUT_BY_NAME, chain->id, chain->snapshot);
}

/* The canonical block at this height. */
bool
cut_has_shown(const Chain *chain, int64 height)
{
	return chain_has_cuts(chain) &&
		   private_int64("SELECT reorg_guard.cut_has_shown($1, $2)::int::bigint",
						 SQL_ARGS(int64_arg(chain->id), int64_arg(height))) == 1;
}

bool
guard_is_in_a_cut(const Guard *guard)
{
	return store_has(CUT_MEMBER_BY_GUARD, guard->id, guard->chain->snapshot);
}

/* With a NULL guard, for every table. */
void
add_ceiling(Ceilings *ceilings, const Guard *guard, int64 height)
{
	int64s_append(&ceilings->guard_ids, guard ? guard->id : EVERY_GUARD);
	int64s_append(&ceilings->heights, height);
}

/* The caller holds the chain's lock. */
void
cuts_lower(const Chain *chain, Ceilings ceilings, const char *why)
{
	if (ceilings.heights.count > 0 && chain_has_cuts(chain))
		private_run(
			"SELECT reorg_guard.lower_cuts($1, array_replace($2, $3, NULL), $4, $5)",
			SQL_ARGS(int64_arg(chain->id), int64s_arg(ceilings.guard_ids),
					 int64_arg(EVERY_GUARD), int64s_arg(ceilings.heights), string_arg(why)),
			NULL, NULL);
}

SQL_FUNCTION(reorg_guard_cut_height);

/* reorg_guard.cut_height(cut_id) */
Datum
reorg_guard_cut_height(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(cut_height(PG_GETARG_INT64(0)));
}
