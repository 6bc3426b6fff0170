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

#include "catalog/loader.h"
#include "catalog/worker_state.h"
#include "follow/poll.h"
#include "lineage/record.h"
#include "verdict/judge.h"

/* With no start_height, begin deep enough for the first reorg to find its fork. */
#define STARTING_DEPTH 128

/* Most reorgs are shallow, so a walk back asks for this many headers, and then for more. */
#define FIRST_STRIDE 8

/* A node must hold a doubtful head this long: it may be one of several behind a proxy. */
#define STEADY_POLLS 3
#define STEADY_MS 2000

#define REPLACED_BRANCH "on a branch that was replaced by"
#define SYNCING_AND_DIFFERENT "the node is syncing, and differs from the recorded chain"

/* One step's view of things. */
typedef struct Step
{
	Follower *follower;
	Chain *chain;
	Header *tip;
	const char *problem;
	bool backfilled;
} Step;

static StepResult
fail(Step *step, const char *problem)
{
	step->problem = problem;
	return STEP_FAILED;
}

/* A call that failed explains a missing link better than the link does. */
static StepResult
fail_to_link(Step *step)
{
	const char *failure = step->follower->node.failure;

	return fail(step,
				failure ? failure : "the node's headers did not link to the recorded ones");
}

static StepResult
ask_heights(Step *step, FollowStep purpose, int64 from, int64 to)
{
	step->follower->step = purpose;
	node_ask_heights(&step->follower->node, from, to);
	return STEP_ASKED;
}

static StepResult
ask_below(Step *step, FollowStep purpose, const Header *header, int64 lowest)
{
	MemoryContext caller = MemoryContextSwitchTo(step->follower->poll_context);

	step->follower->needed = header_copy(header)->parent;
	MemoryContextSwitchTo(caller);
	return ask_heights(step, purpose, header->height - 1, Max(lowest, 0));
}

/* False if the chain was moved or dropped while we waited, and must be read again. */
static bool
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

static bool
is_canonical(const Chain *chain, const Header *header)
{
	Header *recorded = recorded_header(chain, header->hash.key);

	return recorded != NULL && recorded->status == STATUS_CANONICAL;
}

static bool
is_disproved(const Chain *chain, const Header *header)
{
	Spelling spelling = {header->hash.text, (int) strlen(header->hash.text), false};

	return judge_row(judge_create(chain), header->height, spelling)->disproved;
}

/* A mark never moves back, so it is ignored if it is not of the head's chain. */
static int64
mark_height(const Step *step, const Header *mark)
{
	if (mark == NULL || mark->height > step->follower->status.head->height ||
		is_disproved(step->chain, mark))
		return NO_HEIGHT;
	return mark->height;
}

/* Lineage is known to be the node's own chain up to this height. */
static void
confirm(Step *step, int64 height)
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
		chain_raise_finality(step->chain, safe, finalized);
}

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
wait_for_node(Step *step, const char *how)
{
	step->problem = psprintf("the node is %s the recorded chain", how);
	return STEP_LEVEL;
}

/* Fetch what lies below the oldest header, if start_height or a loader wants it. */
static StepResult
start_backfill(Step *step)
{
	Follower *follower = step->follower;
	int64 wanted = lowest_position(step->chain);
	Header *oldest;

	if (!follower->backfilled && follower->start_height != NO_HEIGHT)
		wanted = Min(wanted, follower->start_height);
	oldest = wanted < MAX_HEIGHT ? canonical_at_or_above(step->chain, 0) : NULL;
	if (oldest != NULL && oldest->height > wanted)
		return ask_below(step, STEP_BACKFILL, oldest, wanted);

	if (!follower->backfilled)
		private_run("UPDATE reorg_guard.follower SET backfilled = true"
					" WHERE chain_id = $1 AND revision = $2",
					SQL_ARGS(int64_arg(follower->chain_id), int64_arg(follower->revision)),
					NULL, NULL);
	follower->backfilled = true;
	return STEP_LEVEL;
}

static StepResult
take_backfill(Step *step, List *headers)
{
	Header *oldest = canonical_at_or_above(step->chain, 0);
	Header *first = linitial(headers);
	ListCell *cell;

	if (oldest->parent.key != NULL && !keys_equal(oldest->parent.key, first->hash.key))
		return fail_to_link(step);
	foreach (cell, headers)
		step->backfilled |=
			record_header(step->chain, lfirst(cell))->outcome == OUTCOME_BACKFILLED;
	return STEP_POLL_NOW;
}

/* The head has been offered; go on as fork choice says. */
static StepResult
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
	if (!is_canonical(step->chain, head))
		return tip_height(step->chain) < head->height ? STEP_POLL_NOW : STEP_LEVEL;
	confirm(step, head->height);
	return STEP_LEVEL;
}

/* Record a run of headers, highest first, until it links: that makes one reorg. */
static StepResult
record_downwards(Step *step, List *headers)
{
	Decision *decision = record_header(step->chain, linitial(headers));

	for (int i = 1; i < list_length(headers) && decision->outcome == OUTCOME_WAITING; i++)
		if (((Header *) list_nth(headers, i))->height < decision->root->height)
			decision = record_header(step->chain, list_nth(headers, i));
	return follow_outcome(step, decision);
}

static bool
tip_moved_since_asking(const Step *step)
{
	return !keys_equal(step->follower->tip_key_before, step->tip->hash.key);
}

/* The node's chain parts from ours somewhere below these headers, given highest first. */
static StepResult
take_conflict(Step *step, List *headers)
{
	Follower *follower = step->follower;
	Header *lowest = llast(headers);
	MemoryContext caller;
	ListCell *cell;
	int64 oldest;

	if (follower->status.syncing)
		return fail(step, SYNCING_AND_DIFFERENT);

	/* A loader may have recorded something newer than this answer. */
	if (tip_moved_since_asking(step))
		return STEP_POLL_NOW;
	if (recorded_header(step->chain, lowest->parent.key) != NULL)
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

		if (is_canonical(chain, header) ||
			keys_equal(header->parent.key, oldest->hash.key) ||
			keys_equal(header->parent.key, oldest->parent.key))
			return true;
	}
	return false;
}

static StepResult
take_ancestry(Step *step, List *headers)
{
	Follower *follower = step->follower;

	/* A node that keeps failing may have dropped its old headers, and is trusted. */
	follower->ancestry_failures =
		headers == NIL ? Min(follower->ancestry_failures + 1, STEADY_POLLS) : 0;
	if (headers == NIL && follower->ancestry_failures < STEADY_POLLS)
		return fail(step, follower->node.failure);
	if (headers != NIL && !shares_ancestor(step->chain, headers))
		return fail(
			step,
			"the node shares no block with the recorded chain, as if on another network");
	if (tip_moved_since_asking(step) || !lock_unmoved(step))
		return STEP_POLL_NOW;
	return record_downwards(step, follower->unlinked);
}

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
		   is_canonical(step->chain, linitial(headers)))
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
	if (is_canonical(step->chain, follower->status.head))
		confirm(step, reached);
	else if (reached < goal)
		confirm(step, reached - STARTING_DEPTH);
	return result;
}

static StepResult
return_to_head(Step *step)
{
	Header *head;

	if (tip_moved_since_asking(step) || !lock_unmoved(step))
		return STEP_POLL_NOW;
	head = recorded_header(step->chain, step->follower->status.head->hash.key);
	return follow_outcome(
		step, record_head(step->chain, head,
						  step->chain->heaviest ? INTENT_OFFER : INTENT_INSIST));
}

/* The node's head is no higher than our tip, and may be from a stale node or a cache. */
static StepResult
take_doubtful_head(Step *step)
{
	Follower *follower = step->follower;

	if (follower->status.syncing)
		return fail(step, SYNCING_AND_DIFFERENT);
	follower->step = STEP_OUR_TIP;
	node_ask_standing(&follower->node, step->tip);
	return STEP_ASKED;
}

/* It is believed once it has denied our tip in every poll for a while. */
static StepResult
take_standing_of_tip(Step *step)
{
	Follower *follower = step->follower;
	Header *head = follower->status.head;
	Header *recorded = recorded_header(step->chain, head->hash.key);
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
static StepResult
take_agreeing_head(Step *step, bool recorded)
{
	Follower *follower = step->follower;
	int64 height = follower->status.head->height;

	if (recorded)
		confirm(step, height);
	if (height == step->tip->height)
	{
		follower->doubt = DOUBT_NONE;
		return STEP_LEVEL;
	}
	if (follower->status.syncing)
		return fail(step, "the node is syncing");

	/* A loader with its own node is often a block ahead for a moment. */
	return doubt_persists(follower, DOUBT_BEHIND) ? wait_for_node(step, "behind")
												  : STEP_LEVEL;
}

static StepResult
take_first_status(Step *step)
{
	Follower *follower = step->follower;
	int64 head = follower->status.head->height;
	int64 start = follower->start_height != NO_HEIGHT ? follower->start_height
													  : Max(head - STARTING_DEPTH, 0);

	if (start > head)
		return fail(step, "the node has not reached start_height");
	if (follower->status.syncing && follower->start_height == NO_HEIGHT)
		return fail(step, "the node is syncing");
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
		return fail(step, "the node did not say which network it is on");
	if (follower->network != NULL &&
		strcmp(follower->network, follower->status.network) != 0)
		return fail(step, psprintf("the node is on another network: %s, not %s",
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

	recorded = recorded_header(step->chain, head->hash.key);
	if (head->height <= step->tip->height)
	{
		if (recorded != NULL && recorded->status == STATUS_SUPERSEDED)
			return take_doubtful_head(step);
		if (!is_disproved(step->chain, head))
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
	return node->headers == NIL ? fail(step, node->failure)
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

	/* Older headers are fetched in the pauses, when there is nothing newer. */
	if (result == STEP_LEVEL && step.problem == NULL && tip != NULL &&
		is_canonical(step.chain, follower->status.head))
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
