/*
 * holes.c
 *	  List the heights at which a table with no named loader may lack rows.
 *
 * This is the C code's only way to the table of holes. schema/retract/holes.sql works out
 * where an orphan may have kept a right row out.
 */
#include "postgres.h"

#include "retract/holes.h"

/* The columns of reorg_guard.hole. */
enum
{
	HOLE_GUARD_ID,
	HOLE_ID,
	HOLE_FROM_HEIGHT,
	HOLE_TO_HEIGHT,
	HOLE_REASON,
	HOLE_NOTED,
	HOLE_NOTED_AT
};

void
add_hole(const Guard *guard, int64 from, int64 to, const char *reason)
{
	StoreRow row = {0};

	if (from > to)
		return;
	row_set_int64(&row, HOLE_GUARD_ID, guard->id);
	row_set_int64(&row, HOLE_ID, store_nextval(HOLE_SEQUENCE));
	row_set(&row, HOLE_NOTED, row.values[HOLE_ID]);
	row_set(&row, HOLE_NOTED_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
	row_set_int64(&row, HOLE_FROM_HEIGHT, from);
	row_set_int64(&row, HOLE_TO_HEIGHT, to);
	row_set_string(&row, HOLE_REASON, reason);
	store_insert(HOLE_TABLE, &row);
}

static Int64List
heights_without_hash(const Selection *selection)
{
	Int64List heights = {0};
	ListCell *cell;

	foreach (cell, selection->blocks)
		if (!((FoundBlock *) lfirst(cell))->has_hash)
			int64s_append_new(&heights, ((FoundBlock *) lfirst(cell))->height);
	return heights;
}

/* After a selection's rows have been deleted or spared. */
void
note_holes(const Selection *selection)
{
	const Guard *guard = selection->guard;
	OccasionKind kind = selection->occasion.kind;

	if (guard->loader_id != NO_LOADER || selection->blocks == NIL)
		return;

	if (kind != OCCASION_REORG && kind != OCCASION_DEFERRAL)
		private_run("SELECT reorg_guard.note_swept($1, $2, $3, $4, $5)",
					SQL_ARGS(int64_arg(guard->id), int64s_arg(selection->found),
							 int64s_arg(heights_to_refill(selection, REFILL_HOLE)),
							 int64s_arg(heights_without_hash(selection)),
							 bool_arg(selection->mixed)),
					NULL, NULL);

	/* The reorg lists its heights. But rows of the new branch may have met orphans, or
	 * will. */
	else if (selection->left_any || (selection->mixed && guard->restore) ||
			 ((FoundBlock *) linitial(selection->blocks))->fate.action == ACTION_SPARE ||
			 has_other_writers(guard->relid) ||
			 transactions_ended() != selection->ended_before)
		private_run("SELECT reorg_guard.note_swallowed($1, $2, $3)",
					SQL_ARGS(int64_arg(guard->id), int64s_arg(selection->found),
							 bool_arg(selection->mixed || selection->left_any)),
					NULL, NULL);
}

/* A losing header was not inserted, and so leaves nothing for the sweep to find. */
void
note_kept_out(const Guard *guard, int64 height)
{
	private_run("SELECT reorg_guard.note_kept_out($1, $2)",
				SQL_ARGS(int64_arg(guard->id), int64_arg(height)), NULL, NULL);
}

/* The canonical block's row has left a table of blocks, with no reorg. */
void
note_block_lost(const Guard *guard, int64 height)
{
	private_run("SELECT reorg_guard.note_block_lost($1, $2)",
				SQL_ARGS(int64_arg(guard->id), int64_arg(height)), NULL, NULL);
}
