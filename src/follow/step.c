/*
 * step.c
 *	  What every step of a poll can do: ask, fail, lock the chain, and raise its marks.
 */
#include "postgres.h"

#include "catalog/loader.h"
#include "follow/step.h"
#include "verdict/judge.h"

StepResult
step_fail(Step *step, const char *problem)
{
	step->problem = problem;
	return STEP_FAILED;
}

/* A call that failed explains a missing link better than the link does. */
StepResult
fail_to_link(Step *step)
{
	const char *failure = step->follower->node.failure;

	return step_fail(
		step, failure ? failure : "the node's headers did not link to the recorded ones");
}

StepResult
wait_for_node(Step *step, const char *how)
{
	step->problem = psprintf("the node is %s the recorded chain", how);
	return STEP_LEVEL;
}

StepResult
ask_heights(Step *step, FollowStep purpose, int64 from, int64 to)
{
	step->follower->step = purpose;
	node_ask_heights(&step->follower->node, from, to);
	return STEP_ASKED;
}

StepResult
ask_below(Step *step, FollowStep purpose, const Header *header, int64 lowest)
{
	MemoryContext caller = MemoryContextSwitchTo(step->follower->poll_context);

	step->follower->needed = header_copy(header)->parent;
	MemoryContextSwitchTo(caller);
	return ask_heights(step, purpose, header->height - 1, Max(lowest, 0));
}

/* False if the chain was moved or dropped while we waited, and must be read again. */
bool
lock_unmoved(Step *step)
{
	Chain *chain = chain_lock_by_id(step->follower->chain_id);
	Header *tip = chain ? canonical_tip(chain) : NULL;

	if (chain == NULL || !chain_is_followed(chain))
		return false;
	step->chain = chain;
	return tip == NULL
			   ? step->tip == NULL
			   : step->tip != NULL && keys_equal(tip->hash.key, step->tip->hash.key);
}

bool
tip_moved_since_asking(const Step *step)
{
	return !keys_equal(step->follower->tip_key_before, step->tip->hash.key);
}

bool
header_is_canonical(const Chain *chain, const Header *header)
{
	Header *recorded = header_by_key(chain, header->hash.key);

	return recorded != NULL && recorded->status == STATUS_CANONICAL;
}

bool
header_is_disproved(const Chain *chain, const Header *header)
{
	Spelling spelling = {header->hash.text, (int) strlen(header->hash.text), false};

	return verdict_is_disproved(
		judge_row(judge_create(chain, NULL, JUST_READING), header->height, spelling));
}

/* A mark never moves back, so it is ignored if it is not of the head's chain. */
static int64
mark_height(const Step *step, const Header *mark)
{
	if (mark == NULL || mark->height > step->follower->status.head->height ||
		header_is_disproved(step->chain, mark))
		return NO_HEIGHT;
	return mark->height;
}

/* Lineage is known to be the node's own chain up to this height. */
void
confirm_up_to(Step *step, int64 height)
{
	Follower *follower = step->follower;
	int64 safe = Min(mark_height(step, follower->status.safe), height);
	int64 finalized = Min(mark_height(step, follower->status.finalized), height);

	if (follower->network == NULL && follower->status.network != NULL)
	{
		private_run(
			"UPDATE reorg_guard.follower SET network = $2 WHERE chain_id = $1",
			SQL_ARGS(int64_arg(follower->chain_id), string_arg(follower->status.network)),
			NULL, NULL);
		follower->network =
			MemoryContextStrdup(follower->context, follower->status.network);
	}
	if ((safe > step->chain->safe_height || finalized > step->chain->finalized_height) &&
		(step->chain->held != NULL || lock_unmoved(step)))
		chain_raise_finality(step->chain, safe, finalized, height);
}
