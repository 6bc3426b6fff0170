/*
 * run.c
 *	  The runs of linked, ascending headers that pollers keep.
 */
#include "postgres.h"

#include "follow/run.h"

#include "follow/step.h"

/* The place of the first header at or above a height, or the run's length. */
int
run_place(List *run, int64 height)
{
	int low = 0;
	int high = list_length(run);

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (((Header *) list_nth(run, middle))->height < height)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The run's own copy of a block with the same parent, or NULL. */
Header *
run_find(List *run, const Header *header)
{
	int place = run_place(run, header->height);
	Header *found = place < list_length(run) ? list_nth(run, place) : NULL;

	return same_block(found, header) &&
				   (found->parent.key == NULL
						? header->parent.key == NULL
						: keys_equal(found->parent.key, header->parent.key))
			   ? found
			   : NULL;
}

/* Free all but the headers from one place up to, and not including, the other. */
void
run_keep(List **run, int from, int to)
{
	for (int i = 0; i < list_length(*run); i++)
		if (i < from || i >= to)
			header_free(list_nth(*run, i));
	if (from >= Min(to, list_length(*run)))
	{
		list_free(*run);
		*run = NIL;
		return;
	}
	*run = list_truncate(*run, to);
	*run = list_delete_first_n(*run, from);
}

void
run_clear(List **run)
{
	run_keep(run, 0, 0);
}

/* Add copies of ascending headers at the top. */
void
run_append(const Poller *poller, List **run, List *headers)
{
	MemoryContext caller = MemoryContextSwitchTo(poller->follower->context);
	ListCell *cell;

	foreach (cell, headers)
		*run = lappend(*run, header_copy(lfirst(cell)));
	MemoryContextSwitchTo(caller);
}

/* Add copies of descending headers at the bottom. */
void
run_prepend(const Poller *poller, List **run, List *headers)
{
	MemoryContext caller = MemoryContextSwitchTo(poller->follower->context);
	List *lower = NIL;

	for (int i = list_length(headers) - 1; i >= 0; i--)
		lower = lappend(lower, header_copy(list_nth(headers, i)));
	lower = list_concat(lower, *run);
	list_free(*run);
	*run = lower;
	MemoryContextSwitchTo(caller);
}
