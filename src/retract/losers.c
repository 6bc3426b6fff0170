/*
 * losers.c
 *	  Retract the rows that came with a tracked header which lost.
 *
 * A header can lose without a reorg, and lineage disproves no row that has no hash.
 * But rows follow their header, so while a table of blocks has only losers at a
 * height, the rows with no hash at that height are theirs.
 */
#include "postgres.h"

#include "catalog/guard_relation.h"
#include "retract/losers.h"
#include "retract/order.h"

static bool
is_disproved(const RowGroup *group, const void *arg)
{
	return group->verdict->disproved;
}

static bool
may_be_right(const RowGroup *group, const void *arg)
{
	return !group->verdict->disproved;
}

static Int64List
heights_without_winner(const Guard *headers, Int64List lost)
{
	Int64List won = find_doomed(headers, height_list(lost), may_be_right, NULL).heights;
	Int64List heights = {0};

	for (int i = 0, next_won = 0; i < lost.count; i++)
		if (next_won < won.count && won.items[next_won] == lost.items[i])
			next_won++;
		else
			int64s_append(&heights, lost.items[i]);
	return heights;
}

/* Call while the losers are still in their table, and before a winner is. */
void
retract_rows_of_losers(const Guard *headers, Doomed losers)
{
	Int64List heights = heights_without_winner(headers, losers.heights);
	List *guards = heights.count > 0 ? guards_in_delete_order(headers->chain) : NIL;
	Occasion occasion = {0};
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *guard = lfirst(cell);
		Doomed doomed;

		if (guard->kind != GUARD_ROWS || guard->loader_id != NO_LOADER ||
			!guard_may_lack_hash(guard))
			continue;
		doomed = find_doomed(guard, height_list(heights), has_no_hash, NULL);
		if (doomed.blocks == NIL)
			continue;
		retract_doomed(guard, doomed, &occasion);
		note_swept(guard, doomed);
	}
}

/* A loser's own row may still win, and so is left to the sweep unless it is in the way. */
void
make_way_for_winner(const Guard *headers, int64 height, bool blocks_collide)
{
	Doomed losers = find_doomed(headers, height_range(height, height), is_disproved, NULL);
	Occasion occasion = {0};

	if (losers.blocks == NIL)
		return;
	retract_rows_of_losers(headers, losers);
	if (!blocks_collide)
		return;
	retract_doomed(headers, losers, &occasion);
	if (headers->loader_id == NO_LOADER)
		note_swept(headers, losers);
}
