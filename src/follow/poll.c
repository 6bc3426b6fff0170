/*
 * poll.c
 *	  Keep one chain's lineage level with its node.
 *
 * Each answer from the node is handled in one short transaction, which ends with
 * the next question. Only a header that conflicts with lineage and links to it
 * retracts anything; a node that is merely behind is waited for. Until there is
 * something to record, the chain is not locked and nothing is written.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/pulse.h"
#include "catalog/worker_state.h"
#include "follow/backfill.h"
#include "follow/conflict.h"
#include "follow/doubt.h"
#include "follow/poll.h"
#include "follow/step.h"
#include "lineage/record.h"

/* With no start_height, begin deep enough for the first reorg to find its fork. */
#define STARTING_DEPTH 128

static StepResult
take_lower_headers(Step *step, List *headers)
{
	Follower *follower = step->follower;
	const bytea *needed = follower->needed.key;

	if (headers != NIL &&
		(needed == NULL || keys_equal(((Header *) linitial(headers))->hash.key, needed)))
	{
		if (!lock_unmoved(step))
			return STEP_POLL_NOW;
		return follower->step == STEP_WALK ? record_downwards(step, headers)
										   : take_backfill(step, headers);
	}
	if (needed == NULL || follower->node.from_height == NO_HEIGHT)
		return fail_to_link(step);

	/* The chain may skip those heights, or a cache may go on serving an orphan. */
	node_ask_header(&follower->node, follower->needed.text);
	return STEP_ASKED;
}

static List *
reversed(List *headers)
{
	List *result = NIL;

	for (int i = list_length(headers) - 1; i >= 0; i--)
		result = lappend(result, list_nth(headers, i));
	return result;
}

/* A run that stops short, or beside the head, may be a cache's orphan. */
static StepResult
take_conflicting_run(Step *step, List *headers)
{
	Follower *follower = step->follower;
	Header *head = follower->status.head;
	Header *last = llast(headers);

	if (last->height == head->height ? keys_equal(last->hash.key, head->hash.key)
									 : last->height == follower->node.to_height)
		return take_conflict(step, reversed(headers));
	return follower->is_retry ? take_conflict(step, list_make1(head)) : STEP_POLL_NOW;
}

static StepResult
take_catch_up(Step *step, List *headers)
{
	Follower *follower = step->follower;
	int64 reached = ((Header *) llast(headers))->height;
	int64 goal = follower->status.head->height;
	bool complete = reached == follower->node.to_height;
	StepResult result = STEP_POLL_NOW;

	while (headers != NIL && step->tip != NULL &&
		   ((Header *) linitial(headers))->height <= step->tip->height &&
		   header_is_canonical(step->chain, linitial(headers)))
		headers = list_delete_first(headers);
	if (headers == NIL)
		return STEP_POLL_NOW;
	if (step->tip != NULL &&
		!keys_equal(((Header *) linitial(headers))->parent.key, step->tip->hash.key))
		return take_conflicting_run(step, headers);
	if (!lock_unmoved(step))
		return STEP_POLL_NOW;

	/* The node prepares the next batch while we record this one. */
	if (reached < goal && complete)
		result = ask_heights(step, STEP_CATCH_UP, reached + 1, goal);
	record_run(step->chain, headers);

	/* The marks hold only for the head's chain, and this batch may end on a stale fork. */
	if (header_is_canonical(step->chain, follower->status.head))
		confirm_up_to(step, reached);
	else if (reached < goal)
		confirm_up_to(step, reached - STARTING_DEPTH);
	return result;
}

static StepResult
take_first_status(Step *step)
{
	Follower *follower = step->follower;
	int64 head = follower->status.head->height;
	int64 start = follower->start_height != NO_HEIGHT ? follower->start_height
													  : Max(head - STARTING_DEPTH, 0);

	if (start > head)
		return step_fail(step, "the node has not reached start_height");
	if (follower->status.syncing && follower->start_height == NO_HEIGHT)
		return step_fail(step, "the node is syncing");
	return ask_heights(step, STEP_CATCH_UP, start, head);
}

static void
keep_status(Follower *follower, const Header *tip)
{
	MemoryContext caller = MemoryContextSwitchTo(follower->poll_context);
	bool was_syncing = follower->status.syncing;

	follower->status = follower->node.status;

	/* One that has stopped saying is taken to be syncing until it has passed us. */
	if (follower->status.syncing_is_unknown && was_syncing)
		follower->status.syncing =
			tip == NULL || follower->status.head->height <= tip->height;
	follower->status.head = header_copy(follower->status.head);
	follower->status.safe = header_copy(follower->status.safe);
	follower->status.finalized = header_copy(follower->status.finalized);
	if (follower->status.network != NULL)
		follower->status.network = pstrdup(follower->status.network);
	MemoryContextSwitchTo(caller);
}

static StepResult
take_status(Step *step)
{
	Follower *follower = step->follower;
	Header *head;
	Header *recorded;

	keep_status(follower, step->tip);
	head = follower->status.head;
	if (follower->network != NULL && follower->status.network == NULL)
		return step_fail(step, "the node did not say which network it is on");
	if (follower->network != NULL &&
		strcmp(follower->network, follower->status.network) != 0)
		return step_fail(step, psprintf("the node is on another network: %s, not %s",
										follower->status.network, follower->network));
	worker_note_poll(follower->chain_id, head->height);

	if (step->tip == NULL)
		return take_first_status(step);
	if (head->height == step->tip->height + 1 &&
		keys_equal(head->parent.key, step->tip->hash.key))
		return lock_unmoved(step) ? follow_outcome(step, record_header(step->chain, head))
								  : STEP_POLL_NOW;
	/* Heights may skip. Asking for this one checks the head's number. */
	if (head->height > step->tip->height &&
		keys_equal(head->parent.key, step->tip->hash.key))
		return ask_heights(step, STEP_CATCH_UP, head->height, head->height);
	if (head->height > step->tip->height + 1)
		return ask_heights(step, STEP_CATCH_UP, step->tip->height + 1, head->height);

	recorded = header_by_key(step->chain, head->hash.key);
	if (head->height <= step->tip->height)
	{
		if (recorded != NULL && recorded->status == STATUS_SUPERSEDED)
			return take_doubtful_head(step);
		if (!header_is_disproved(step->chain, head))
			return take_agreeing_head(step,
									  recorded && recorded->status == STATUS_CANONICAL);

		/* A shorter chain looks the same as a node that lags on a stale fork. */
		if (head->height < step->tip->height)
			return take_doubtful_head(step);
	}
	return take_conflict(step, list_make1(head));
}

void
follow_begin_poll(Follower *follower)
{
	MemoryContextReset(follower->poll_context);
	follower->unlinked = NIL;
	follower->step = STEP_STATUS;
	node_ask_status(&follower->node, follower->use_finality);
}

static StepResult
dispatch(Step *step)
{
	NodeClient *node = &step->follower->node;
	FollowStep purpose = step->follower->step;
	int64 head;

	if (purpose == STEP_STATUS)
		return take_status(step);
	head = step->follower->status.head->height;
	if (step->tip == NULL && purpose != STEP_CATCH_UP)
		return STEP_POLL_NOW;
	if (purpose == STEP_ANCESTRY)
		return take_ancestry(step, node->headers);
	if (purpose == STEP_OUR_TIP)
		return take_standing_of_tip(step);
	if (purpose != STEP_CATCH_UP)
		return take_lower_headers(step, node->headers);

	/* The node's history may begin above where we would like to. */
	if (node->headers == NIL && step->tip == NULL &&
		step->follower->start_height == NO_HEIGHT && node->from_height < head)
		return ask_heights(step, STEP_CATCH_UP, head - (head - node->from_height) / 2,
						   head);
	return node->headers == NIL ? step_fail(step, node->failure)
								: take_catch_up(step, node->headers);
}

/* Act on the node's answer. "problem" is what status should show, or NULL. */
StepResult
follow_take_answer(Follower *follower, Chain *chain, const char **problem)
{
	Step step = {follower, chain, canonical_tip(chain)};
	StepResult result = dispatch(&step);
	Header *tip = canonical_tip(step.chain);

	if (tip != NULL && step.tip != NULL && !keys_equal(tip->hash.key, step.tip->hash.key))
		follower->doubt = DOUBT_NONE;

	/* A node that lags will do for as long as something else moves the tip. */
	if (result != STEP_FAILED && tip != NULL &&
		header_is_canonical(step.chain, follower->status.head) &&
		(step.problem == NULL || (follower->tip_key_before != NULL &&
								  !keys_equal(follower->tip_key_before, tip->hash.key))))
		pulse_beat(follower->chain_id);

	/* Older headers are fetched in the pauses, when there is nothing newer. */
	if (result == STEP_LEVEL && step.problem == NULL && tip != NULL &&
		header_is_canonical(step.chain, follower->status.head))
		result = start_backfill(&step);
	follower->made_progress =
		step.backfilled ||
		(tip != NULL &&
		 (step.tip == NULL || !keys_equal(tip->hash.key, step.tip->hash.key)));

	/* While ancestry is checked, the answer that counts is still the one before. */
	if (result != STEP_ASKED || follower->step != STEP_ANCESTRY)
	{
		if (follower->tip_key_before != NULL)
			pfree(follower->tip_key_before);
		follower->tip_key_before = tip ? key_copy(tip->hash.key, follower->context) : NULL;
	}
	*problem = step.problem;
	return result;
}
