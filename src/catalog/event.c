/*
 * event.c
 *	  The record of each reorg: a row for good, and a notification for now.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/json.h"

#include "catalog/event.h"
#include "catalog/header.h"

/* The columns of reorg_guard.event. */
enum
{
	COL_ID,
	COL_CHAIN_ID,
	COL_DETECTED_AT,
	COL_FORK_HEIGHT,
	COL_DEPTH,
	COL_EXACT,
	COL_OLD_HEAD,
	COL_NEW_HEAD,
	COL_OLD_HEIGHT,
	COL_NEW_HEIGHT,
	COL_LAG,
	COL_BREACHED,
	COL_BURIAL
};

static void
notify(const Chain *chain, const Reorg *reorg)
{
	StringInfoData payload;

	initStringInfo(&payload);
	appendStringInfoString(&payload, "{\"chain\": ");
	escape_json(&payload, chain->name);
	appendStringInfo(&payload,
					 ", \"reorg_id\": " INT64_FORMAT ", \"fork_height\": " INT64_FORMAT
					 ", \"depth\": %d, \"exact\": %s, \"breached\": %s}",
					 reorg->id, reorg->fork_height, reorg->depth,
					 reorg->exact ? "true" : "false", reorg->breached ? "true" : "false");
	Async_Notify("reorg_guard", payload.data);
}

void
event_record(const Chain *chain, const Reorg *reorg)
{
	StoreRow row = {0};

	row_set_int64(&row, COL_ID, reorg->id);
	row_set_int64(&row, COL_CHAIN_ID, chain->id);
	row_set(&row, COL_DETECTED_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
	row_set_int64(&row, COL_FORK_HEIGHT, reorg->fork_height);
	row_set(&row, COL_DEPTH, Int32GetDatum(reorg->depth));
	row_set(&row, COL_EXACT, BoolGetDatum(reorg->exact));
	row_set_string(&row, COL_OLD_HEAD, reorg->old_head);
	row_set_string(&row, COL_NEW_HEAD, reorg->new_head);
	row_set_int64(&row, COL_OLD_HEIGHT, reorg->old_height);
	row_set_int64(&row, COL_NEW_HEIGHT, reorg->new_height);
	row_set(&row, COL_LAG, Int32GetDatum(chain->lag));
	row_set(&row, COL_BREACHED, BoolGetDatum(reorg->breached));
	row_set_int64(&row, COL_BURIAL, reorg->burial);
	store_insert(EVENT_TABLE, &row);

	notify(chain, reorg);
}

void
event_scan(StoreScan *scan, const Chain *chain)
{
	scan_begin(scan, EVENT_BY_CHAIN, chain->snapshot);
	scan_where(scan, 1, BTEqualStrategyNumber, chain->id);
}

bool
event_next(StoreScan *scan, EventSummary *event)
{
	if (!scan_next(scan, ForwardScanDirection))
		return false;
	event->detected_at = DatumGetTimestampTz(column_datum(scan, COL_DETECTED_AT));
	event->depth = DatumGetInt32(column_datum(scan, COL_DEPTH));
	event->exact = column_bool(scan, COL_EXACT);
	return true;
}

/*
 * The lowest fork of the reorgs after this one, or MAX_HEIGHT. The id becomes the newest's,
 * and if it was NO_REORG that is all.
 */
int64
lowest_fork_since(const Chain *chain, int64 *reorg_id)
{
	int64 known = *reorg_id;
	int64 lowest = MAX_HEIGHT;
	StoreScan scan;

	*reorg_id = Max(known, 0);
	event_scan(&scan, chain);
	scan_where(&scan, 2, BTGreaterStrategyNumber, known);
	while (scan_next(&scan, BackwardScanDirection))
	{
		*reorg_id = Max(*reorg_id, column_int64(&scan, COL_ID));
		if (known == NO_REORG)
			break;
		lowest = Min(lowest, column_int64(&scan, COL_FORK_HEIGHT));
	}
	scan_end(&scan);
	return lowest;
}
