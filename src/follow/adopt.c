/*
 * adopt.c
 *	  Record the branch that a quorum has shown.
 */
#include "postgres.h"

#include "follow/adopt.h"

#include "base/query.h"
#include "catalog/commitment.h"
#include "follow/quorum.h"
#include "lineage/record.h"

static StepResult
wait_on_branch(Step *step, const char *which)
{
	return step_wait(step, TROUBLE_OTHER_BRANCH,
					 psprintf("the node is on a branch that %s", which));
}

/* Go on as fork choice has said. */
static StepResult
take_outcome(Step *step, Outcome outcome)
{
	switch (outcome)
	{
		case OUTCOME_WAITING:
			return step_fail(step, TROUBLE_FAILING,
							 "the node's headers did not link to the recorded ones");
		case OUTCOME_SIDE:
			return wait_on_branch(step, "lost to the recorded chain");
		case OUTCOME_HALTED:
			return wait_on_branch(step, "was refused");
		default:
			return STEP_LEVEL;
	}
}

/* From the top down until it links, which makes one reorg. */
static Outcome
record_downwards(Step *step, List *run)
{
	Chain *chain = step->chain;
	Header *recorded = header_by_key(chain, ((Header *) llast(run))->hash.key);
	Decision *decision;

	/* record_header() treats a superseded header as a replay, so force the switch. */
	if (recorded != NULL && recorded->status == STATUS_SUPERSEDED && !chain->heaviest)
		decision = record_head(chain, recorded, INTENT_FOLLOW);
	else
		decision = record_header(chain, llast(run));

	for (int i = list_length(run) - 2; i >= 0 && decision->outcome == OUTCOME_WAITING; i--)
		if (((Header *) list_nth(run, i))->height < decision->root->height)
			decision = record_header(chain, list_nth(run, i));
	return decision->outcome;
}

/* An admin has said to go on with no link to our tip. */
static Outcome
record_across_gap(Step *step, List *run)
{
	Header *root = linitial(run);
	Header *recorded = header_by_key(step->chain, root->hash.key);
	Outcome outcome =
		record_head(step->chain, recorded ? recorded : root, INTENT_ACCEPT)->outcome;

	private_run("SELECT reorg_guard.note_gap($1, $2, $3)",
				SQL_ARGS(int64_arg(step->chain->id), int64_arg(step->tip->height + 1),
						 int64_arg(root->height - 1)),
				NULL, NULL);
	return list_length(run) > 1 ? record_downwards(step, list_delete_first(run)) : outcome;
}

/*
 * STEP_LEVEL with no trouble if a quorum's head may replace ours, and the chain is locked.
 */
static StepResult
prepare_to_replace(Step *step, const Header *head)
{
	if (!follower_has_heard_all(step->follower) || is_outranked(step->follower, head))
		return wait_on_branch(step, "other endpoints outrank");
	if (keys_equal(step->chain->halted_key, head->hash.key))
		return take_outcome(step, OUTCOME_HALTED);
	return lock_unmoved(step) ? STEP_LEVEL : STEP_POLL_NOW;
}

/* The poller's branch goes on from our tip, or there is no tip. */
StepResult
adopt_extension(Step *step)
{
	List *run =
		agreed_run(step->follower, step->poller->branch, step->tip ? 0 : AGREE_ANYWHERE);

	if (run != NIL)
	{
		if (!lock_unmoved(step))
			return STEP_POLL_NOW;
		commitments_keep(step->chain, run);
		record_run(step->chain, run);
	}
	step->holds_tip = run != NIL || step->tip != NULL;
	return STEP_LEVEL;
}

/* It parts from our chain below the tip, or does not reach it and may be taken as it is. */
StepResult
adopt_rival(Step *step, Root root)
{
	bool is_linked = root == ROOT_LINKED;
	bool is_above = ((Header *) linitial(step->poller->branch))->height > step->tip->height;
	List *run = agreed_run(step->follower, step->poller->branch,
						   (is_above && !is_linked ? 0 : AGREE_AGAINST_TIP) |
							   (is_linked ? 0 : AGREE_ANYWHERE));
	StepResult result;

	if (run == NIL)
		return wait_on_branch(step, "too few endpoints have");
	result = prepare_to_replace(step, llast(run));
	if (result != STEP_LEVEL || step->trouble.kind != TROUBLE_NONE)
		return result;

	commitments_keep(step->chain, run);

	/* As a checkpoint, it forks from the header below it, and waits for no parent. */
	if (root == ROOT_IN_GAP)
		((Header *) linitial(run))->parent = (BlockHash){NULL, NULL};
	return take_outcome(step, root == ROOT_PASSED ? record_across_gap(step, run)
												  : record_downwards(step, run));
}

/* The poller's head is canonical, and it has dropped all above. */
StepResult
adopt_withdrawal(Step *step)
{
	Int64List depths = {0};
	int64 depth;
	Header *head;
	StepResult result;
	ListCell *cell;

	foreach (cell, step->follower->pollers)
	{
		const Poller *poller = lfirst(cell);

		if (has_left_our_tip(poller) && poller->branch == NIL)
			int64s_append(&depths, step->tip->height - poller->status.head->height);
	}
	depth = quorum_reaches(step->follower, depths, 0);
	if (depth <= 0)
		return wait_on_branch(step, "too few endpoints have");

	head = canonical_at(step->chain, step->tip->height - depth);
	result = prepare_to_replace(step, head);
	if (result != STEP_LEVEL || step->trouble.kind != TROUBLE_NONE)
		return result;
	head = header_by_key(step->chain, head->hash.key);
	return take_outcome(step, record_head(step->chain, head, INTENT_FOLLOW)->outcome);
}
