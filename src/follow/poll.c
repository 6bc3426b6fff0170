/*
 * poll.c
 *	  One endpoint's poll, from its status to whatever lineage lacks.
 *
 * Each answer is handled in one short transaction, which ends with the next question.
 * Until there is something to record, the chain is not locked and nothing is written.
 */
#include "postgres.h"

#include "catalog/worker_state.h"
#include "follow/backfill.h"
#include "follow/branch.h"
#include "follow/level.h"
#include "follow/low_head.h"
#include "follow/poll.h"
#include "follow/quorum.h"
#include "follow/status.h"

/* Endpoints must start at the same height, or they might show no header in common. */
static StepResult
begin_lineage(Step *step)
{
	Poller *poller = step->poller;
	int64 head = poller->status.head->height;
	int64 start = step->settings->start_height;
	Int64List heads = {0};
	ListCell *cell;

	forget_branch(poller);
	if (start > head)
		return step_fail(step, TROUBLE_BEHIND, "the node has not reached start_height");
	if (start != NO_HEIGHT)
		return ask_heights(step, STEP_UP, start, head);

	/* Some nodes always know of one more block. */
	if (poller->status.syncing == SYNCING_YES &&
		(poller->status.blocks_to_come == 0 ||
		 poller->status.blocks_to_come > STARTING_DEPTH))
		return step_fail(step, TROUBLE_BEHIND, "the node is syncing");

	foreach (cell, step->follower->pollers)
		int64s_append(&heads, ((Poller *) lfirst(cell))->heard_height);
	start = Min(quorum_reaches(step->follower, heads, NO_HEIGHT), head);
	if (start == NO_HEIGHT)
		return STEP_LEVEL;
	return ask_heights(step, STEP_UP, Max(start - STARTING_DEPTH, 0), head);
}

/* Whether the first endpoint to answer would otherwise choose the network for all. */
static bool
must_hear_others(const Step *step)
{
	return step->settings->network == NULL && !follower_has_heard_all(step->follower) &&
		   (step->poller != linitial(step->follower->pollers) ||
			step->settings->quorum > 1);
}

static StepResult
take_status(Step *step)
{
	Poller *poller = step->poller;
	const char *network;

	keep_status(poller, step->tip);
	if (must_hear_others(step))
		return STEP_LEVEL;
	network = agreed_network(step->follower);
	if (network != NULL && poller->status.network == NULL)
	{
		forget_status(poller);
		return step_fail(step, TROUBLE_FAILING,
						 "the node did not say which network it is on");
	}
	if (network != NULL && strcmp(network, poller->status.network) != 0)
		return refuse_network(step, psprintf("the node is on another network: %s, not %s",
											 poller->status.network, network));

	if (step->tip == NULL)
		return begin_lineage(step);
	if (poller->status.head->height <= step->tip->height)
		return take_low_head(step);
	poller->is_sure = true;
	poller->denial.polls = 0;
	return branch_upwards(step);
}

static StepResult
dispatch(Step *step)
{
	static StepResult (*const takers[])(Step *) = {
		[STEP_STATUS] = take_status,
		[STEP_UP] = take_higher_headers,
		[STEP_DOWN] = take_lower_headers,
		[STEP_ANCESTRY] = take_ancestry,
		[STEP_UNDER_GAP] = take_header_under_gap,
		[STEP_GAP_GENESIS] = take_genesis_at_obstacle,
		[STEP_AT_OUR_TIP] = take_block_at_our_tip,
		[STEP_OUR_TIP] = take_our_tip,
		[STEP_CHECK_GENESIS] = take_genesis_check,
		[STEP_LEARN_GENESIS] = take_genesis,
		[STEP_HISTORY] = take_history,
		[STEP_HISTORY_PARENT] = take_history_parent,
		[STEP_UNDER_BREAK] = take_headers_under_break,
		[STEP_LONE_HEADER] = take_lone_header,
	};
	FollowStep purpose = step->poller->step;

	if (step->tip == NULL && purpose != STEP_STATUS && purpose != STEP_UP)
		return STEP_POLL_NOW;
	return takers[purpose](step);
}

/* True if the tip is not where this follower last saw it. */
static bool
notice_tip(Follower *follower, const Chain *chain, const Header *tip)
{
	Header *before;
	ListCell *cell;

	if (tip ? keys_equal(tip->hash.key, follower->tip_key) : follower->tip_key == NULL)
		return false;

	/* After a reorg, these heights may name other blocks. */
	before = header_by_key(chain, follower->tip_key);
	if (before == NULL || before->status != STATUS_CANONICAL)
		foreach (cell, follower->pollers)
		{
			Poller *poller = lfirst(cell);

			poller->held_height = poller->safe_height = poller->finalized_height =
				NO_HEIGHT;
		}

	if (follower->tip_key != NULL)
		pfree(follower->tip_key);
	follower->tip_key = tip ? key_copy(tip->hash.key, follower->context) : NULL;
	follower->tip_version++;
	return true;
}

/*
 * What is left to do once a step about the head has ended, if the endpoint is on our chain.
 */
static StepResult
use_agreement(Step *step, const Header *tip, StepResult result)
{
	Poller *poller = step->poller;

	if (step->trouble.kind == TROUBLE_OTHER_BRANCH)
		poller->held_height = NO_HEIGHT;
	if (step->trouble.kind == TROUBLE_OTHER_BRANCH ||
		!(step->holds_tip || header_is_canonical(step->chain, poller->status.head)))
		return result;

	poller->is_stranger = false;
	poller->held_height = step->holds_tip ? tip->height : poller->status.head->height;
	if (poller->held_height == tip->height)
		poller->held_version = step->follower->tip_version;
	worker_note_agreement(poller->endpoint->id, true);
	store_network(step);
	raise_marks(step);
	beat_if_level(step, tip);

	if (result == STEP_LEVEL)
		result = start_backfill(step);
	return result == STEP_LEVEL ? learn_genesis(step) : result;
}

/* Act on the endpoint's answer, in a transaction. */
StepResult
follow_take_answer(Step *step)
{
	Poller *poller = step->poller;
	bool is_about_head = !step_is_about_history(poller->step);
	bool is_first_look = step->follower->tip_version == 0;
	StepResult result;
	Header *tip;

	if (poller->step == STEP_STATUS && !status_is_enough(poller))
	{
		ask_status(poller);
		return STEP_ASKED;
	}
	step->tip = canonical_tip(step->chain);
	(void) notice_tip(step->follower, step->chain, step->tip);
	if (is_first_look)
		step->follower->beat_version = step->follower->tip_version;
	if (!is_about_head)
		step->trouble = poller->trouble;
	result = dispatch(step);

	tip = step->chain->held != NULL ? canonical_tip(step->chain) : step->tip;
	if (step->chain->held != NULL && notice_tip(step->follower, step->chain, tip))
	{
		step->made_progress = true;
		poller->poll_version = step->follower->tip_version;
	}
	if (is_about_head && result != STEP_FAILED && tip != NULL && !must_hear_others(step))
		result = use_agreement(step, tip, result);
	if (step->trouble.kind == TROUBLE_OTHER_BRANCH ||
		step->trouble.kind == TROUBLE_OTHER_NETWORK)
		worker_note_agreement(poller->endpoint->id, false);
	return result;
}
