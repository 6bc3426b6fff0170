/*
 * conflict.c
 *	  Walk a node's branch back to where it parts from ours, and record it.
 */
#include "postgres.h"

#include "follow/conflict.h"
#include "follow/step.h"
#include "lineage/record.h"

/* Most reorgs are shallow, so a walk back asks for this many headers, and then for more. */
#define FIRST_STRIDE 8

/* The head has been offered; go on as fork choice says. */
StepResult
follow_outcome(Step *step, const Decision *decision)
{
	Follower *follower = step->follower;
	Header *head = follower->status.head;

	/* The rest of a losing branch may outweigh ours. */
	if (decision->outcome == OUTCOME_SIDE && decision->head->height < head->height)
		decision = record_header(step->chain, head);

	switch (decision->outcome)
	{
		case OUTCOME_WAITING:
			return ask_below(step, STEP_WALK, decision->root,
							 decision->root->height - FIRST_STRIDE -
								 Max(head->height - decision->root->height, 0));
		case OUTCOME_SIDE:
			return wait_for_node(step, "on a branch that lost to");
		case OUTCOME_HALTED:
			return STEP_LEVEL;
		default:
			break;
	}
	follower->doubt = DOUBT_NONE;
	if (!header_is_canonical(step->chain, head))
		return tip_height(step->chain) < head->height ? STEP_POLL_NOW : STEP_LEVEL;
	confirm_up_to(step, head->height);
	return STEP_LEVEL;
}

/* Record a run of headers, highest first, until it links: that makes one reorg. */
StepResult
record_downwards(Step *step, List *headers)
{
	Decision *decision = record_header(step->chain, linitial(headers));

	for (int i = 1; i < list_length(headers) && decision->outcome == OUTCOME_WAITING; i++)
		if (((Header *) list_nth(headers, i))->height < decision->root->height)
			decision = record_header(step->chain, list_nth(headers, i));
	return follow_outcome(step, decision);
}

/* The node's chain parts from ours somewhere below these headers, given highest first. */
StepResult
take_conflict(Step *step, List *headers)
{
	Follower *follower = step->follower;
	Header *lowest = llast(headers);
	MemoryContext caller;
	ListCell *cell;
	int64 oldest;

	if (follower->status.syncing)
		return step_fail(step, SYNCING_AND_DIFFERENT);

	/* A loader may have recorded something newer than this answer. */
	if (tip_moved_since_asking(step))
		return STEP_POLL_NOW;
	if (header_by_key(step->chain, lowest->parent.key) != NULL)
		return lock_unmoved(step) ? record_downwards(step, headers) : STEP_POLL_NOW;

	/* Before walking back, see that the walk would end. */
	caller = MemoryContextSwitchTo(follower->poll_context);
	foreach (cell, headers)
		follower->unlinked = lappend(follower->unlinked, header_copy(lfirst(cell)));
	MemoryContextSwitchTo(caller);
	oldest = canonical_at_or_above(step->chain, 0)->height;
	return ask_heights(step, STEP_ANCESTRY, oldest, oldest + 1);
}

static bool
shares_ancestor(const Chain *chain, List *headers)
{
	Header *oldest = canonical_at_or_above(chain, 0);
	ListCell *cell;

	foreach (cell, headers)
	{
		Header *header = lfirst(cell);

		if (header_is_canonical(chain, header) ||
			keys_equal(header->parent.key, oldest->hash.key) ||
			keys_equal(header->parent.key, oldest->parent.key))
			return true;
	}
	return false;
}

StepResult
take_ancestry(Step *step, List *headers)
{
	Follower *follower = step->follower;

	/* A node that keeps failing may have dropped its old headers, and is trusted. */
	follower->ancestry_failures =
		headers == NIL ? Min(follower->ancestry_failures + 1, STEADY_POLLS) : 0;
	if (headers == NIL && follower->ancestry_failures < STEADY_POLLS)
		return step_fail(step, follower->node.failure);
	if (headers != NIL && !shares_ancestor(step->chain, headers))
		return step_fail(
			step,
			"the node shares no block with the recorded chain, as if on another network");
	if (tip_moved_since_asking(step) || !lock_unmoved(step))
		return STEP_POLL_NOW;
	return record_downwards(step, follower->unlinked);
}
