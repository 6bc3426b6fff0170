/*
 * low_head.c
 *	  Whether to believe an endpoint whose head is no higher than our tip.
 *
 * A higher head that links is believed, whatever the node says of its syncing. A
 * lower one, or one that we have left, counts once the endpoint has denied our tip in
 * every poll for a while.
 */
#include "postgres.h"

#include "follow/adopt.h"
#include "follow/branch.h"
#include "follow/low_head.h"

#define SYNCING_AND_DIFFERENT "the node is syncing, and differs from the recorded chain"

static void
deny_our_tip(Step *step)
{
	Poller *poller = step->poller;

	if (poller->denial.polls == 0)
		poller->denial_began = GetCurrentTimestamp();
	if (poller->denial_version != step->follower->tip_version)
		poller->denial.polls = 0;
	poller->denial_version = step->follower->tip_version;
	streak_goes_on(&poller->denial);
	poller->is_sure = streak_is_steady(&poller->denial);
}

/* If so, the poller counts against our tip from now on. */
bool
is_convincing(Step *step)
{
	Poller *poller = step->poller;

	/* A loader may have recorded something newer than what the endpoint said. */
	if (!poller->is_sure || poller->poll_version != step->follower->tip_version)
		return false;
	poller->judged_version = step->follower->tip_version;
	return true;
}

/* What to do and say while it is not. */
StepResult
put_off_branch(Step *step)
{
	if (step->poller->is_sure)
		return STEP_POLL_NOW;
	return step_wait(step, TROUBLE_OTHER_BRANCH,
					 recorded_status(step->chain, step->poller->status.head) ==
							 STATUS_SUPERSEDED
						 ? "the node is on a branch that was replaced by the recorded chain"
						 : "the node is on a shorter branch than the recorded chain");
}

/*
 * Another endpoint or a loader is often a block ahead, so only a lack that lasts is
 * trouble.
 */
static StepResult
wait_for_lagging_node(Step *step)
{
	Poller *poller = step->poller;

	poller->denial.polls = 0;
	if (poller->status.head->height >= poller->lacked_height)
	{
		poller->lag.polls = 0;
		poller->lacked_height = step->tip->height;
	}
	streak_goes_on(&poller->lag);
	return streak_is_steady(&poller->lag)
			   ? step_wait(step, TROUBLE_BEHIND, "the node is behind the recorded chain")
			   : STEP_LEVEL;
}

/* The head is canonical here, or where we have no header to compare. */
static StepResult
take_agreeing_head(Step *step, bool is_canonical)
{
	Poller *poller = step->poller;

	forget_branch(poller);
	if (poller->status.head->height == step->tip->height)
	{
		poller->denial.polls = 0;
		poller->lacked_height = NO_HEIGHT;
		return STEP_LEVEL;
	}
	if (poller->status.syncing == SYNCING_YES)
		return step_fail(step, TROUBLE_BEHIND, "the node is syncing");
	if (!is_canonical && step->settings->genesis_key != NULL)
		return ask_heights(step, STEP_CHECK_GENESIS, 0, 0);
	if (is_canonical && poller->node.protocol->tells_off_chain &&
		poller->status.syncing == SYNCING_NO &&
		ask_for_hash(step, STEP_OUR_TIP, step->tip->hash))
		return STEP_ASKED;
	return wait_for_lagging_node(step);
}

StepResult
take_genesis_check(Step *step)
{
	return has_other_genesis(step) ? refuse_stranger(step) : wait_for_lagging_node(step);
}

StepResult
take_low_head(Step *step)
{
	Poller *poller = step->poller;
	const Header *head = poller->status.head;
	HeaderStatus recorded = recorded_status(step->chain, head);

	if (recorded == STATUS_CANONICAL ||
		(recorded != STATUS_SUPERSEDED && !header_is_disproved(step->chain, head)))
		return take_agreeing_head(step, recorded == STATUS_CANONICAL);
	if (poller->status.syncing == SYNCING_YES)
		return step_fail(step, TROUBLE_OTHER_BRANCH, SYNCING_AND_DIFFERENT);

	/* Any other head looks the same as that of a cache, or of a node on a stale fork. */
	poller->is_sure = head->height == step->tip->height && recorded != STATUS_SUPERSEDED;
	return poller->is_sure
			   ? branch_from_head(step)
			   : ask_heights(step, STEP_AT_OUR_TIP, step->tip->height, step->tip->height);
}

static StepResult
take_denial(Step *step)
{
	deny_our_tip(step);
	return branch_from_head(step);
}

static StepResult
wait_for_sight_of_tip(Step *step)
{
	step->poller->denial.polls = 0;
	return step->poller->status.syncing == SYNCING_NO
			   ? put_off_branch(step)
			   : step_wait(step, TROUBLE_OTHER_BRANCH, SYNCING_AND_DIFFERENT);
}

/* If so, it has gone to a shorter branch only if it shows that it has seen ours. */
static bool
may_be_stuck(const Step *step)
{
	const Poller *poller = step->poller;

	/* Our tip may have come from others, whose silence now says nothing against it. */
	if (2 * step->settings->quorum <= list_length(step->follower->pollers) &&
		poller->held_version != step->follower->tip_version)
		return true;
	return poller->status.syncing != SYNCING_NO ||
		   recorded_status(step->chain, poller->status.head) == STATUS_SUPERSEDED;
}

/* What the endpoint has at our tip's height. Only its word counts, and not a failure. */
StepResult
take_block_at_our_tip(Step *step)
{
	Poller *poller = step->poller;
	const Header *head = poller->status.head;
	const Header *there = answered_header(poller);

	if (poller->node.inquiry.from_height != step->tip->height)
		return STEP_POLL_NOW;
	if (there == NULL && !poller->node.inquiry.no_such_block)
		return step_fail(step, TROUBLE_FAILING, answer_failure(poller));
	if (same_block(there, step->tip))
	{
		poller->denial.polls = 0;
		return step_wait(
			step, TROUBLE_BEHIND,
			"the node is giving a stale head, and also the tip of the recorded "
			"chain");
	}

	if (head->height < step->tip->height && may_be_stuck(step))
		return ask_for_hash(step, STEP_OUR_TIP, step->tip->hash)
				   ? STEP_ASKED
				   : wait_for_sight_of_tip(step);
	return take_denial(step);
}

/* What the endpoint knows of our tip by its hash. */
StepResult
take_our_tip(Step *step)
{
	Poller *poller = step->poller;
	bool has_seen = same_block(answered_header(poller), step->tip);

	if (!header_is_canonical(step->chain, poller->status.head))
		return has_seen ? take_denial(step) : wait_for_sight_of_tip(step);
	if (!has_seen || !poller->node.inquiry.off_chain)
		return wait_for_lagging_node(step);

	deny_our_tip(step);
	return is_convincing(step) ? adopt_withdrawal(step) : put_off_branch(step);
}
