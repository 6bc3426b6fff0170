/*
 * walk.c
 *	  Choose the head among the headers that waited for a parent.
 */
#include "postgres.h"

#include "lineage/walk.h"
#include "lineage/work.h"

typedef struct WalkStep
{
	Header *header;
	Numeric work; /* from the start of the walk up to here */
} WalkStep;

static List *
push_children(const Chain *chain, List *stack, const Header *parent, Numeric work,
			  bool *has_waiting_child)
{
	List *children = rival_children(chain, parent);
	ListCell *cell;

	*has_waiting_child = false;
	foreach (cell, children)
	{
		WalkStep *step = palloc(sizeof(WalkStep));

		step->header = lfirst(cell);
		step->work = DatumGetNumericCopy(NumericGetDatum(work));
		if (chain->heaviest)
			add_work(&step->work, step->header);
		*has_waiting_child |= step->header->status == STATUS_WAITING;
		stack = lappend(stack, step);
	}
	list_free(children);
	return stack;
}

static bool
is_better_head(const Chain *chain, const WalkStep *step, const WalkStep *best)
{
	int heavier;

	if (!chain->heaviest)
		return step->header->arrival > best->header->arrival;
	heavier = work_compare(step->work, best->work);
	return heavier > 0 || (heavier == 0 && step->header->arrival < best->header->arrival);
}

static void
free_step(WalkStep *step)
{
	header_free(step->header);
	pfree(step->work);
	pfree(step);
}

/*
 * Of the waiting headers that descend from "start", the one that should be the
 * head; NULL if none do. All of them are added to "walked".
 */
Header *
choose_walk_head(const Chain *chain, const Header *start, TidList *walked)
{
	bool has_waiting_child;
	List *stack = push_children(chain, NIL, start, int64_to_numeric(0), &has_waiting_child);
	WalkStep *best = NULL;

	while (stack != NIL)
	{
		WalkStep *step = llast(stack);
		bool waiting = step->header->status == STATUS_WAITING;

		stack = push_children(chain, list_delete_last(stack), step->header, step->work,
							  &has_waiting_child);
		if (waiting)
			tids_append(walked, &step->header->tid);
		if (waiting && !has_waiting_child &&
			(best == NULL || is_better_head(chain, step, best)))
			best = step;
		else
			free_step(step);
	}
	return best ? best->header : NULL;
}
