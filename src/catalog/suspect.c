/*
 * suspect.c
 *	  The heights at which a guarded table holds wrong rows, or may.
 *
 * Rows stay after their time if their delete is deferred or fails, or retraction is off.
 * And a backfilled header may disprove rows that the sweep has passed. The view compares
 * hashes in these ranges even below verified_height, and a range lasts until the sweep
 * finds no wrong row in it. schema/chain/suspects.sql writes them.
 */
#include "postgres.h"

#include "catalog/header.h"
#include "catalog/suspect.h"

/* The columns of reorg_guard.suspect. */
enum
{
	COL_GUARD_ID,
	COL_FROM_HEIGHT,
	COL_ID,
	COL_TO_HEIGHT,
	COL_REORG_ID,
	COL_RELEASED,
	COL_OWED,
	COL_KEY,
	COL_UNSWEPT
};

static Suspect *
suspect_from_row(const StoreScan *scan)
{
	Suspect *suspect = palloc(sizeof(Suspect));

	*suspect = (Suspect){
		.id = column_int64(scan, COL_ID),
		.from_height = column_int64(scan, COL_FROM_HEIGHT),
		.to_height = column_int64(scan, COL_TO_HEIGHT),
		.owed = column_bool(scan, COL_OWED),
		.unswept = column_bool(scan, COL_UNSWEPT),
		.key = column_copy(scan, COL_KEY),
		.reorg_id = column_int64(scan, COL_REORG_ID),
		.released = column_bool(scan, COL_RELEASED),
	};
	return suspect;
}

/* Ends the scan. */
static List *
collect(StoreScan *scan, int64 from)
{
	List *suspects = NIL;

	while (scan_next(scan, ForwardScanDirection))
		if (column_int64(scan, COL_TO_HEIGHT) >= from)
			suspects = lappend(suspects, suspect_from_row(scan));
	scan_end(scan);
	return suspects;
}

/* A database that has yet to get the table of suspects keeps one range there. */
static List *
range_in_guard_row(const Guard *guard, Snapshot snapshot, int64 from, int64 to)
{
	Suspect *suspect = palloc(sizeof(Suspect));
	bool hides_rows = false;
	StoreScan scan;

	scan_begin(&scan, GUARD_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	if (scan_next(&scan, ForwardScanDirection))
	{
		*suspect = (Suspect){
			.from_height = column_int64(&scan, column_named(&scan, "pending_from")),
			.to_height = column_int64(&scan, column_named(&scan, "pending_to")),
			.owed = true,
			.key = empty_key(),
			.reorg_id = NO_REORG,
		};
		hides_rows = column_bool(&scan, column_named(&scan, "pending_by_height")) &&
					 suspect->from_height <= to && suspect->to_height >= from;
	}
	scan_end(&scan);
	return hides_rows ? list_make1(suspect) : NIL;
}

/* The ranges that have any of these heights, by their first. */
List *
suspects_between(const Guard *guard, Snapshot snapshot, int64 from, int64 to)
{
	StoreScan scan;

	if (guard->suspect_span == 0)
		return NIL;
	if (!store_exists(SUSPECT_TABLE))
		return range_in_guard_row(guard, snapshot, from, to);

	scan_begin(&scan, SUSPECT_BY_HEIGHT, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	scan_where(&scan, 2, BTGreaterStrategyNumber, from - guard->suspect_span);
	scan_where(&scan, 2, BTLessEqualStrategyNumber, to);
	return collect(&scan, from);
}

/* By their first height. */
List *
suspects_owed(const Guard *guard)
{
	StoreScan scan;

	if (guard->suspect_span == 0)
		return NIL;
	scan_begin(&scan, SUSPECT_OWED, guard->chain->snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	return collect(&scan, 0);
}

/* The lowest of them, by their first height, until they have this many heights. */
List *
suspects_unswept(const Guard *guard, int64 enough_heights)
{
	List *suspects = NIL;
	StoreScan scan;

	if (guard->suspect_span == 0)
		return NIL;
	scan_begin(&scan, SUSPECT_UNSWEPT, guard->chain->snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	while (enough_heights > 0 && scan_next(&scan, ForwardScanDirection))
	{
		Suspect *suspect = suspect_from_row(&scan);

		enough_heights -= suspect->to_height - suspect->from_height + 1;
		suspects = lappend(suspects, suspect);
	}
	scan_end(&scan);
	return suspects;
}
