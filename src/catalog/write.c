/*
 * write.c
 *	  The records of users' writes that upkeep has yet to fold in.
 *
 * This is what a loader's INSERT and a reader's query pay for. schema/chain/writes.sql has
 * the rest, and says why it is safe.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/fmgrprotos.h"
#include "utils/multirangetypes.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "catalog/write.h"

/* The columns of reorg_guard.write. */
enum
{
	COL_CHAIN_ID,
	COL_GUARD_ID,
	COL_FROM_HEIGHT,
	COL_ID,
	COL_XID,
	COL_WRITTEN_AT,
	COL_KIND,
	COL_SNAPSHOT,
	COL_HEIGHTS
};

static Datum
active_snapshot_datum(void)
{
	LOCAL_FCINFO(call, 0);

	InitFunctionCallInfoData(*call, NULL, 0, InvalidOid, NULL, NULL);
	return pg_current_snapshot(call);
}

void
write_append(const Guard *guard, WriteKind kind, SqlArg heights)
{
	const MultirangeType *ranges = DatumGetMultirangeTypeP(heights.value);
	StoreRow row = {0};
	RangeBound lower;
	RangeBound upper;

	Assert(guard->kind != GUARD_STATE);
	if (MultirangeIsEmpty(ranges))
		return;
	multirange_get_bounds(lookup_type_cache(INT8RANGEOID, TYPECACHE_RANGE_INFO), ranges, 0,
						  &lower, &upper);
	Assert(!lower.infinite && DatumGetInt64(lower.val) >= 0);

	row_set_int64(&row, COL_CHAIN_ID, guard->chain_id);
	row_set_int64(&row, COL_GUARD_ID, guard->id);
	row_set(&row, COL_FROM_HEIGHT, lower.val);
	row_set_int64(&row, COL_ID, store_nextval(WRITE_SEQUENCE));
	row_set(&row, COL_XID, FullTransactionIdGetDatum(GetTopFullTransactionId()));
	row_set(&row, COL_WRITTEN_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
	row_set(&row, COL_KIND, CharGetDatum(kind));
	row_set(&row, COL_SNAPSHOT, active_snapshot_datum());
	row_set_pointer(&row, COL_HEIGHTS, ranges);
	store_insert(WRITE_TABLE, &row);
}

/* The lowest height at which rows may have come, or one above "up_to" if that is lower. */
int64
lowest_write(const Guard *guard, int64 up_to, Snapshot snapshot)
{
	int64 lowest = up_to + 1;
	StoreScan scan;

	if (up_to == NO_HEIGHT || !store_exists(WRITE_TABLE))
		return lowest;
	scan_begin(&scan, WRITE_BY_HEIGHT, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->chain_id);
	scan_where(&scan, 2, BTEqualStrategyNumber, guard->id);
	scan_where(&scan, 3, BTLessEqualStrategyNumber, up_to);
	while (lowest > up_to && scan_next(&scan, ForwardScanDirection))
		if (DatumGetChar(column_datum(&scan, COL_KIND)) != WRITE_UPDATED)
			lowest = column_int64(&scan, COL_FROM_HEIGHT);
	scan_end(&scan);
	return lowest;
}

bool
chain_has_removals(int64 chain_id, Snapshot snapshot)
{
	return store_exists(REMOVAL_TABLE) && store_has(REMOVAL_BY_CHAIN, chain_id, snapshot);
}

SQL_FUNCTION(reorg_guard_append_write);

/* reorg_guard.append_write(guard_id, kind, heights) */
Datum
reorg_guard_append_write(PG_FUNCTION_ARGS)
{
	write_append(guard_read(PG_GETARG_INT64(0), GetActiveSnapshot()), PG_GETARG_CHAR(1),
				 (SqlArg){INT8MULTIRANGEOID, PG_GETARG_DATUM(2), false});
	PG_RETURN_VOID();
}
