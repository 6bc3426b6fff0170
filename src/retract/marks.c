/*
 * marks.c
 *	  Keep a guard's suspect ranges in step with the wrong rows that stay in its table.
 */
#include "postgres.h"

#include "utils/array.h"

#include "catalog/suspect.h"
#include "retract/marks.h"

/* A run of backfilled headers then writes one range for this many, and not one each. */
#define UNSWEPT_ALIGNMENT 64

/* A reorg leaves its deletes to the sweep: those of rows with no hash too, if it must. */
void
mark_owed(Guard *guard, const Reorg *reorg, bool without_hash)
{
	guard->suspect_span = private_int64(
		"SELECT max(reorg_guard.add_suspects($1, multirange(heights), true, $4, $5, "
		"released))"
		" FROM (VALUES (reorg_guard.span($2, least($3, $6)), true),"
		" (reorg_guard.span(greatest($2, $6 + 1), $3), false)) part (heights, released)",
		SQL_ARGS(int64_arg(guard->id), int64_arg(reorg->fork_height + 1),
				 int64_arg(reorg->old_height),
				 pointer_arg(BYTEAOID, without_hash ? empty_key() : NULL),
				 int64_arg(reorg->id), int64_arg(reorg->released_before)));
}

/* The selected rows stay: they were spared, or their delete failed and is owed. */
void
mark_rows(const Selection *selection, bool owed)
{
	const Reorg *reorg = selection->occasion.reorg;
	ArrayBuildState *keys = initArrayResult(BYTEAOID, CurrentMemoryContext, false);
	ArrayBuildState *released = initArrayResult(BOOLOID, CurrentMemoryContext, false);
	Int64List heights = {0};
	ListCell *cell;

	foreach (cell, selection->blocks)
	{
		FoundBlock *block = lfirst(cell);
		bytea *key = block->has_hash ? row_key(block->spelling) : empty_key();

		/* A reorg does not name again what an earlier one replaced. */
		if (!owed &&
			(!block->fate.needs_mark || (reorg != NULL && !block->fate.replaced_now)))
			continue;
		int64s_append(&heights, block->height);
		accumArrayResult(keys, PointerGetDatum(key), reorg == NULL, BYTEAOID, NULL);
		accumArrayResult(released, BoolGetDatum(block->fate.cause == CAUSE_CORRECTED),
						 false, BOOLOID, NULL);
	}
	if (heights.count > 0)
		selection->guard->suspect_span = private_int64(
			"SELECT max(reorg_guard.add_suspects($1, heights, $5, key, nullif($6, -1), "
			"released))"
			" FROM (SELECT key, released, reorg_guard.as_heights(array_agg(height)) AS "
			"heights"
			" FROM unnest($2, $3, $4) block (height, key, released) GROUP BY 1, 2) marked",
			SQL_ARGS(int64_arg(selection->guard->id), int64s_arg(heights),
					 built_array_arg(keys), built_array_arg(released), bool_arg(owed),
					 int64_arg(reorg ? reorg->id : NO_REORG)));
}

static bool
is_unswept(const Guard *guard, int64 from, int64 to)
{
	List *suspects = suspects_between(guard, LATEST, from, from);
	bool covered = false;
	ListCell *cell;

	foreach (cell, suspects)
	{
		const Suspect *suspect = lfirst(cell);

		covered |= suspect->unswept && suspect->to_height >= to;
	}
	list_free_deep(suspects);
	return covered;
}

/* Lineage now says more of these heights, so the sweep must look there again. */
void
mark_unswept(Chain *chain, int64 from, int64 to)
{
	int64 aligned_to = to - to % UNSWEPT_ALIGNMENT + UNSWEPT_ALIGNMENT - 1;
	List *guards = guard_list(chain);
	ListCell *cell;

	if (from > to)
		return;
	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (from > guard->verified_height ||
			is_unswept(guard, from, Min(to, guard->verified_height)))
			continue;
		private_run(
			"SELECT reorg_guard.add_suspects($1, multirange(reorg_guard.span($2, $3)),"
			" owed => false, unswept => true)",
			SQL_ARGS(int64_arg(guard->id), int64_arg(from - from % UNSWEPT_ALIGNMENT),
					 int64_arg(Min(aligned_to, guard->verified_height))),
			NULL, NULL);
	}
}

/* The sweep has been over these ranges. Each shrinks to the rows that still need it. */
void
narrow_marks(List *suspects, const Selection *found_there)
{
	Int64List ids = {0};
	ListCell *cell;

	foreach (cell, suspects)
		int64s_append(&ids, ((Suspect *) lfirst(cell))->id);
	found_there->guard->suspect_span = private_int64(
		"SELECT reorg_guard.narrow_suspects($1, $2, $3, $4)",
		SQL_ARGS(int64_arg(found_there->guard->id), int64s_arg(ids),
				 int64s_arg(found_there->marks), int64s_arg(found_there->mark_heights)));
}
