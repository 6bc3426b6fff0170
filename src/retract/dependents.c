/*
 * dependents.c
 *	  Retract rows, together with the rows that go with them.
 *
 * Rows go with others in two ways: they refer to them by a foreign key, or they have no
 * hash and were written after a header that lost. Either way we know only where to look;
 * fate.c says which of the rows there go.
 */
#include "postgres.h"

#include "base/as_owner.h"
#include "base/attempt.h"
#include "catalog/suspect.h"
#include "catalog/triggers.h"
#include "retract/apply.h"
#include "retract/delete.h"
#include "retract/dependents.h"
#include "retract/holes.h"
#include "retract/marks.h"
#include "retract/order.h"

/*
 * The heights at which rows may refer to these: from theirs, up to where a branch can last.
 */
static Heights
reach_of(List *selections)
{
	Heights reach = height_range(MAX_HEIGHT, NO_HEIGHT);
	ListCell *cell;
	ListCell *owed;

	foreach (cell, selections)
	{
		const Selection *selection = lfirst(cell);
		List *suspects = suspects_owed(selection->guard);

		if (selection_is_empty(selection))
			continue;
		reach.from = Min(reach.from, selection->heights.from);
		reach.to = Max(reach.to, Min(selection->heights.to + SWEEP_DEPTH, MAX_HEIGHT));
		foreach (owed, suspects)
			reach.to = Max(reach.to, ((Suspect *) lfirst(owed))->to_height);
	}
	return reach;
}

/* A loader's rows go only by rewinding it, and only the sweep may begin that. */
static bool
can_lose_rows(const Guard *guard, Occasion occasion)
{
	return guard->kind != GUARD_STATE && !guard->is_doubted &&
		   (guard->loader_id == NO_LOADER || occasion.kind == OCCASION_SWEEP);
}

/*
 * Take what an occasion takes from the tables that refer to the selections' group. Those
 * outside it lose their rows now. The group's own are returned, to go with the selections.
 *
 * NOLINTBEGIN(misc-no-recursion): each step is to a table that is earlier in delete order
 */
static List *
take_dependents(List *guards, List *selections, Occasion occasion)
{
	const Selection *first = linitial(selections);
	Guard *parent = first->guard;
	Heights reach = reach_of(selections);
	List *within = NIL;
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *child = lfirst(cell);

		/* Such rows are of their parent's block, and so are due no sooner than it is. */
		bool in_step = child->via_id == parent->id && occasion.kind == OCCASION_SWEEP;

		if (!can_lose_rows(child, occasion))
			continue;
		if (list_member_ptr(parent->cycle, child))
			within = lappend(within, find_rows(child, reach, occasion));
		else if (refers_to_group(child, parent))
			retract_found(guards,
						  find_rows(child, reach, in_step ? first->occasion : occasion));
	}
	return within;
}

static void
delete_selections(void *selections)
{
	delete_rows(selections);
}

/*
 * Rows of blocks that have not won are left alone for a while. But if a foreign key
 * holds up the delete, one of them refers to an orphan and so is of its branch.
 * Returns all that was deleted from the group.
 */
static List *
delete_past_foreign_keys(List *guards, List *selections)
{
	const Selection *first = linitial(selections);
	ErrorData *error;

	if (!may_have_triggers(first->guard->relid))
	{
		delete_rows(selections);
		return selections;
	}

	error = attempt(delete_selections, selections);
	if (error == NULL)
		return selections;

	/* A trigger has changed a row of the same statement. The rows may form no cycle. */
	if (error->sqlerrcode == ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION &&
		list_length(selections) > 1)
	{
		delete_in_turn(selections);
		return selections;
	}
	if (error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION)
		ReThrowError(error);

	selections = list_concat_copy(
		selections,
		take_dependents(guards, selections,
						(Occasion){OCCASION_IN_THE_WAY, first->occasion.reorg, NO_HEIGHT}));
	delete_rows(selections);
	return selections;
}

/*
 * Rows with no height of their own go with the rows that they refer to, whatever their key
 * says on delete. A reorg and the sweep give them their turn first; an eviction does not.
 */
static void
take_rows_via(List *guards, const Selection *parent)
{
	ListCell *cell;

	foreach (cell, guards)
	{
		Selection same_blocks = *parent;

		same_blocks.guard = lfirst(cell);
		if (same_blocks.guard->via_id != parent->guard->id)
			continue;
		take_rows_via(guards, &same_blocks);
		(void) delete_past_foreign_keys(guards, list_make1(&same_blocks));
	}
}

/* Carry out the fate of selected rows of one group, whose children have had their turn. */
void
retract_group(List *guards, List *selections)
{
	bool spared = ((Guard *) linitial(guards))->chain->retraction == RETRACT_OFF;
	bool any = false;
	ListCell *cell;

	foreach (cell, selections)
		any |= !selection_is_empty(lfirst(cell)) && !((Selection *) lfirst(cell))->deleted;
	if (any && !spared)
		selections = delete_past_foreign_keys(guards, selections);

	foreach (cell, selections)
	{
		if (spared)
			mark_rows(lfirst(cell), false);
		note_holes(lfirst(cell));
	}
}

static void
note_winner(const RowGroup *group, void *winners)
{
	if (!verdict_is_disproved(group->verdict))
		int64s_append(winners, group->height);
}

static int
compare_int64(const void *a, const void *b)
{
	return (*(const int64 *) a > *(const int64 *) b) -
		   (*(const int64 *) a < *(const int64 *) b);
}

/*
 * A header can lose without a reorg, and lineage disproves no row that has no hash. But
 * rows follow their header, so while a table of blocks has only losers at a height, the
 * rows with no hash there are theirs.
 */
static void
take_rows_of_losers(List *guards, const Selection *losers)
{
	Int64List winners = {0};
	Int64List lost = {0};
	ListCell *cell;

	if (selection_is_empty(losers))
		return;
	survey(losers->guard, losers->heights, JUST_READING, note_winner, &winners);
	if (winners.count > 0)
		qsort(winners.items, winners.count, sizeof(int64), compare_int64);
	for (int i = 0; i < losers->found.count; i++)
		if (winners.count == 0 || !bsearch(&losers->found.items[i], winners.items,
										   winners.count, sizeof(int64), compare_int64))
			int64s_append(&lost, losers->found.items[i]);

	foreach (cell, guards)
	{
		Guard *guard = lfirst(cell);

		if (guard->kind == GUARD_ROWS && guard->loader_id == NO_LOADER)
			retract_found(guards,
						  find_rows(guard, height_list(lost),
									(Occasion){OCCASION_HEADER_LOST, NULL, NO_HEIGHT}));
	}
}

/* Retract rows that no plan covers, with all that goes with them. */
void
retract_found(List *guards, Selection *found)
{
	List *selections = list_make1(found);
	Occasion occasion = found->occasion;
	List *others;
	ListCell *cell;

	if (selection_is_empty(found))
		return;

	/* A loser's children are due when it is, whether or not a key would complain. */
	if (occasion.kind == OCCASION_SWEEP && found->guard->chain->retraction != RETRACT_OFF)
	{
		if (found->highest_loser != NO_HEIGHT)
			occasion.deep = Max(occasion.deep, found->highest_loser + SWEEP_DEPTH);
		others = take_dependents(guards, selections, occasion);
		foreach (cell, others)
			if (((Selection *) lfirst(cell))->guard != found->guard)
				selections = lappend(selections, lfirst(cell));
	}
	else if (found->guard->chain->retraction != RETRACT_OFF)
		take_rows_via(guards, found);

	foreach (cell, selections)
	{
		Selection *selection = lfirst(cell);
		Guard *guard = selection->guard;
		Int64List to_reload = heights_to_refill(selection, REFILL_REWIND);

		if (guard->kind == GUARD_HEADERS && occasion.kind == OCCASION_SWEEP)
			take_rows_of_losers(guards, selection);
		if (to_reload.count > 0)
			apply_plan(plan_sweep(guard->chain, guard->loader_id, to_reload.items[0]),
					   NULL);
	}
	retract_group(guards, selections);
}
/* NOLINTEND(misc-no-recursion) */

/*
 * Take the rows at these heights whose blocks have not won, without waiting until they are
 * deep.
 */
void
evict_losers(const Guard *guard, Heights heights, bool with_own_rows)
{
	List *guards = guards_in_delete_order(guard->chain);
	Selection *losers = find_rows(guard_among(guards, guard->id), heights,
								  (Occasion){OCCASION_IN_THE_WAY, NULL, NO_HEIGHT});

	if (guard->kind == GUARD_HEADERS)
		take_rows_of_losers(guards, losers);
	if (with_own_rows)
		retract_found(guards, losers);
}
