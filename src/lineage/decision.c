/*
 * decision.c
 *	  What fork choice says of a branch, and the rules that all its parts share.
 */
#include "postgres.h"

#include "lineage/decision.h"

void
tids_append(TidList *list, const ItemPointerData *tid)
{
	if (list->count == list->capacity)
	{
		list->capacity = Max(16, 2 * list->capacity);
		list->items = list->items
						  ? repalloc(list->items, list->capacity * sizeof(ItemPointerData))
						  : palloc(list->capacity * sizeof(ItemPointerData));
	}
	list->items[list->count++] = *tid;
}

void
check_parent_height(const Header *child, const Header *parent)
{
	if (parent->height == child->height && !keys_equal(parent->hash.key, child->hash.key))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("block %s has the same height as its parent %s: %lld",
						child->hash.text, parent->hash.text, (long long) child->height),
				 errdetail("Only one block of a branch can be at each height. A boundary "
						   "block of Cardano shares its neighbour's."),
				 errhint("Leave such a block out, and give its parent's hash as the parent "
						 "of the block after it.")));
	if (parent->height >= child->height)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("block %s at height %lld is not above its parent",
							   child->hash.text, (long long) child->height),
						errdetail("Parent %s is at height %lld.", parent->hash.text,
								  (long long) parent->height),
						errhint("Check the order of the hash and parent_hash arguments.")));
}

/* Drops add up until the chain grows again. */
int64
undropped_height(const Chain *chain, int64 tip)
{
	return tip == chain->dropped_to ? chain->dropped_from : tip;
}

/* Stray headers, or a stuck node, must not take a long chain with them. */
bool
drops_too_far(const Chain *chain, const Decision *decision)
{
	return chain->max_drop >= 0 && decision->rejoin == NULL && !decision->in_backfill &&
		   undropped_height(chain, decision->old_tip->height) - decision->head->height >
			   chain->max_drop;
}

/* Over a gap, the true fork may be anywhere below the first header removed. */
bool
crosses_mark(const Decision *decision, int64 mark)
{
	if (decision->in_backfill)
		return false;
	return decision->exact ? decision->fork_height < mark
						   : decision->lowest_removed <= mark;
}
