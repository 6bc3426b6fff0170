/*
 * holes.c
 *	  List the heights at which a table with no named loader may lack rows.
 *
 * schema/retract/holes.sql works out where an orphan may have kept a right row out.
 */
#include "postgres.h"

#include "retract/holes.h"

void
add_hole(const Guard *guard, int64 from, int64 to, const char *reason)
{
	if (from <= to)
		private_run("SELECT reorg_guard.note_retracted($1, $2, $3, $4)",
					SQL_ARGS(int64_arg(guard->id), int64_arg(from), int64_arg(to),
							 string_arg(reason)),
					NULL, NULL);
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

	/*
	 * The reorg lists its heights. But rows of the new branch may have met orphans, or
	 * will.
	 */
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
