/*
 * doubt.c
 *	  Whether to believe a node whose head is no higher than our tip.
 */
#include "postgres.h"

#include "follow/conflict.h"
#include "follow/doubt.h"
#include "follow/step.h"
#include "lineage/record.h"

#define REPLACED_BRANCH "on a branch that was replaced by"

static bool
doubt_persists(Follower *follower, Doubt doubt)
{
	if (follower->doubt != doubt)
	{
		follower->doubt = doubt;
		follower->doubtful_polls = 0;
		follower->doubtful_since = GetCurrentTimestamp();
	}
	return ++follower->doubtful_polls >= STEADY_POLLS &&
		   TimestampDifferenceExceeds(follower->doubtful_since, GetCurrentTimestamp(),
									  STEADY_MS);
}

static StepResult
return_to_head(Step *step)
{
	Header *head;

	if (tip_moved_since_asking(step) || !lock_unmoved(step))
		return STEP_POLL_NOW;
	head = header_by_key(step->chain, step->follower->status.head->hash.key);
	return follow_outcome(
		step, record_head(step->chain, head,
						  step->chain->heaviest ? INTENT_OFFER : INTENT_INSIST));
}

/* The node's head is no higher than our tip, and may be from a stale node or a cache. */
StepResult
take_doubtful_head(Step *step)
{
	Follower *follower = step->follower;

	if (follower->status.syncing)
		return step_fail(step, SYNCING_AND_DIFFERENT);
	follower->step = STEP_OUR_TIP;
	node_ask_standing(&follower->node, step->tip);
	return STEP_ASKED;
}

/* It is believed once it has denied our tip in every poll for a while. */
StepResult
take_standing_of_tip(Step *step)
{
	Follower *follower = step->follower;
	Header *head = follower->status.head;
	Header *recorded = header_by_key(step->chain, head->hash.key);
	bool returning = recorded != NULL && recorded->status == STATUS_SUPERSEDED;

	if (keys_equal(follower->node.key_at_height, step->tip->hash.key))
	{
		follower->doubt = DOUBT_NONE;
		return wait_for_node(step, "giving a stale head, and also the tip of");
	}
	if (!doubt_persists(follower, DOUBT_OTHER_BRANCH))
		return wait_for_node(step,
							 returning ? REPLACED_BRANCH : "on a shorter branch than");
	if (!returning)
		return take_conflict(step, list_make1(head));

	/* It has gone back to a shorter branch only if it has seen ours. */
	if (head->height < step->tip->height && follower->node.headers == NIL)
		return wait_for_node(step, REPLACED_BRANCH);
	return return_to_head(step);
}

/* The node's head is canonical here, or where we have no header to compare. */
StepResult
take_agreeing_head(Step *step, bool recorded)
{
	Follower *follower = step->follower;
	int64 height = follower->status.head->height;

	if (recorded)
		confirm_up_to(step, height);
	if (height == step->tip->height)
	{
		follower->doubt = DOUBT_NONE;
		return STEP_LEVEL;
	}
	if (follower->status.syncing)
		return step_fail(step, "the node is syncing");

	/* A loader with its own node is often a block ahead for a moment. */
	return doubt_persists(follower, DOUBT_BEHIND) ? wait_for_node(step, "behind")
												  : STEP_LEVEL;
}
