/*
 * branch.c
 *	  Find the headers that an endpoint has and lineage lacks, and link them to it.
 *
 * A poller goes up from our tip, or starts at the endpoint's head, and then walks down
 * until it meets a canonical header. All of that is in memory. So whatever an endpoint
 * says, nothing is written until a quorum has shown the same linked headers.
 */
#include "postgres.h"

#include "follow/branch.h"

#include "follow/adopt.h"
#include "follow/low_head.h"
#include "follow/run.h"

/* Most reorgs are shallow, so a walk down asks for this many headers, and then for more. */
#define FIRST_STRIDE 8

/* Of a longer branch the lowest are kept, since they are recorded first. */
#define MOST_HEADERS 10000

/* A walk down goes through a gap between recorded headers only if it is shorter. */
#define LONG_GAP 1000

void
forget_branch(Poller *poller)
{
	run_clear(&poller->branch);
	poller->branch_has_slid = poller->ancestry_checked = false;
	poller->denied_height = NO_HEIGHT;
}

/* Drop the headers that have become canonical, whichever poller recorded them. */
static void
trim_branch(const Step *step)
{
	Poller *poller = step->poller;
	int below_tip = run_place(poller->branch, tip_height(step->chain) + 1);
	int first = 0;

	if (below_tip > 0 &&
		header_is_canonical(step->chain, list_nth(poller->branch, below_tip - 1)))
		first = below_tip;
	while (first < below_tip &&
		   header_is_canonical(step->chain, list_nth(poller->branch, first)))
		first++;
	if (first == list_length(poller->branch))
		forget_branch(poller);
	else if (first > 0)
		run_keep(&poller->branch, first, MOST_HEADERS);
}

/* How many of the branch's headers lead up to this one's parent. */
static int
length_under(const Poller *poller, const Header *header)
{
	int place = run_place(poller->branch, header->height);

	if (poller->branch == NIL || place <= 0)
		return 0;
	return is_parent_of(list_nth(poller->branch, place - 1), header) ? place : 0;
}

/*
 * Put a run on its parent, in place of whatever was there. Without one, it is the branch.
 */
static void
graft(Poller *poller, List *run)
{
	int length = length_under(poller, linitial(run));

	if (length == 0)
		forget_branch(poller);
	run_keep(&poller->branch, 0, length);
	run_append(poller, &poller->branch, run);
	run_keep(&poller->branch, 0, MOST_HEADERS);
}

/* Is this where a walk down ends? */
static bool
is_rooted(const Step *step, const Header *header)
{
	Header *parent = keys_equal(header->parent.key, step->tip->hash.key)
						 ? step->tip
						 : header_by_key(step->chain, header->parent.key);

	if (is_parent_of(parent, header) && parent->status == STATUS_CANONICAL)
		return true;
	return header->height < step->tip->height &&
		   is_parent_of(header, canonical_at_or_above(step->chain, 0));
}

/* A long branch that keeps losing must make room for the headers with which it may win. */
static void
slide_if_full(const Step *step)
{
	Poller *poller = step->poller;

	if (list_length(poller->branch) < MOST_HEADERS ||
		recorded_status(step->chain, llast(poller->branch)) != STATUS_SIDE)
		return;
	run_keep(&poller->branch, MOST_HEADERS - 1, MOST_HEADERS);
	poller->branch_has_slid = true;
}

/* The node prepares the next two batches while we read and record this one. */
static void
ask_ahead(Step *step, int64 from, int64 head)
{
	Poller *poller = step->poller;
	NodeClient answered = poller->node;

	if (http_is_used(poller->ahead.rpc.http) && poller->ahead.inquiry.from_height == from)
	{
		poller->node = poller->ahead;
		poller->ahead = answered;
		http_notice_reply(poller->node.rpc.http);
	}
	else
		(void) ask_heights(step, STEP_UP, from, head);

	/* A node that has had to refuse anything gets one request at a time. */
	if (poller->node.inquiry.to_height < head && poller->back_off.failures == 0 &&
		answered.rpc.node->limit == answered.rpc.node->max_limit)
		node_ask_heights(&poller->ahead, poller->node.inquiry.to_height + 1, head);
}

/* The branch is as complete as it will be: offer it, and ask for more if there is more. */
static StepResult
settle(Step *step, Root root)
{
	Poller *poller = step->poller;
	int64 head = poller->status.head->height;
	int64 top = ((Header *) llast(poller->branch))->height;
	bool extends = step->tip == NULL || is_parent_of(step->tip, linitial(poller->branch));
	bool goes_on = top < head && list_length(poller->branch) < MOST_HEADERS;
	bool asks_ahead = goes_on && extends && poller->step == STEP_UP &&
					  top == poller->node.inquiry.to_height;
	StepResult result;

	/* The endpoint may have been given another node since it last said its network. */
	if (!extends && poller->full_status_at.poll != poller->polls)
	{
		poller->wants_full_status = true;
		return STEP_POLL_NOW;
	}
	if (asks_ahead)
		ask_ahead(step, top + 1, head);

	if (extends)
		result = adopt_extension(step);
	else
		result = is_convincing(step) ? adopt_rival(step, root) : put_off_branch(step);
	trim_branch(step);
	slide_if_full(step);

	if (result != STEP_LEVEL)
		return result;
	if (asks_ahead)
		return STEP_ASKED;
	return top < head && (goes_on || poller->branch == NIL) ? STEP_POLL_NOW : STEP_LEVEL;
}

StepResult
refuse_network(Step *step, const char *why)
{
	Poller *poller = step->poller;

	forget_branch(poller);
	poller->status.head = NULL;
	poller->heard_height = poller->held_height = NO_HEIGHT;
	return step_fail(step, TROUBLE_OTHER_NETWORK, why);
}

/* By the answer to a question for height 0. */
bool
has_other_genesis(const Step *step)
{
	Header *genesis = answered_header(step->poller);

	return genesis != NULL && !keys_equal(genesis->hash.key, step->settings->genesis_key);
}

StepResult
refuse_stranger(Step *step)
{
	step->poller->is_stranger = true;
	return refuse_network(step,
						  "the node shares no block with the recorded chain, as if on "
						  "another network, or started again with another genesis");
}

/* Walk down until the branch is linked to the chain. */
static StepResult
link_branch(Step *step)
{
	Poller *poller = step->poller;
	Header *root;
	Header *oldest;
	Header *below;
	int64 from;

	trim_branch(step);
	if (poller->branch == NIL)
		return STEP_POLL_NOW;
	root = linitial(poller->branch);
	if (step->tip == NULL || poller->branch_has_slid || is_rooted(step, root))
		return settle(step, ROOT_LINKED);

	oldest = canonical_at_or_above(step->chain, 0);
	if (root->height <= oldest->height && !keys_equal(root->parent.key, oldest->parent.key))
		return refuse_stranger(step);

	/* No header in a gap can end the walk, so ask if the fork is above the gap's bottom. */
	below = canonical_at_or_below(step->chain, root->height - 1);
	if (below != NULL && root->height <= step->tip->height &&
		root->height - below->height > LONG_GAP && below->height != poller->denied_height)
		return ask_heights(step, STEP_UNDER_GAP, below->height, below->height);

	/* Before a long walk, see that it would end. */
	if (!poller->ancestry_checked && root->height <= step->tip->height - FIRST_STRIDE + 1)
		return ask_heights(step, STEP_ANCESTRY, oldest->height, oldest->height + 1);

	from = root->parent_height != NO_HEIGHT ? root->parent_height : root->height - 1;
	return ask_heights(
		step, STEP_DOWN, from,
		Max(from - FIRST_STRIDE + 1 - (int64) llabs(step->tip->height - from), 0));
}

/* Make the endpoint's head the top of its branch. */
StepResult
branch_from_head(Step *step)
{
	Header *head = step->poller->status.head;

	if (step->poller->branch != NIL && same_block(llast(step->poller->branch), head))
		return link_branch(step);
	if (head->parent.key == NULL && head->height > 0)
		return ask_heights(step, STEP_UP, head->height, head->height);
	graft(step->poller, list_make1(head));
	return link_branch(step);
}

/* The endpoint's head is above our tip. */
StepResult
branch_upwards(Step *step)
{
	Poller *poller = step->poller;
	Header *head = poller->status.head;
	Header *top;

	trim_branch(step);
	top = poller->branch != NIL ? llast(poller->branch) : step->tip;
	if (head->height <= top->height + 1)
		return branch_from_head(step);

	/* Heights may skip. Asking for this one checks the head's number. */
	if (is_parent_of(top, head))
		return ask_heights(step, STEP_UP, head->height, head->height);

	/* With no room for more, only see that the endpoint still has what it showed. */
	if (list_length(poller->branch) == MOST_HEADERS)
		return ask_heights(step, STEP_UP, top->height, top->height);
	return ask_heights(step, STEP_UP, top->height + 1, head->height);
}

/* These heights may be skipped or pruned, so look higher, twice as far each time. */
static StepResult
look_higher(Step *step)
{
	Poller *poller = step->poller;
	const Inquiry *answer = &poller->node.inquiry;
	int64 head = poller->status.head->height;
	int64 stride = step->tip ? Max(answer->from_height - step->tip->height - 1, 0)
							 : (head - answer->to_height) / 2;

	if (answer->from_height >= head)
		return step_fail(step, TROUBLE_FAILING, answer_failure(poller));
	return ask_heights(step, STEP_UP, Min(answer->to_height + 1 + stride, head), head);
}

/* A run that conflicts, and stops short or beside the head, may be a cache's orphan. */
static bool
is_suspect_run(const Step *step, List *run)
{
	const Poller *poller = step->poller;
	const Header *head = poller->status.head;
	const Header *last = llast(run);

	if (step->tip == NULL || is_parent_of(step->tip, linitial(run)) ||
		length_under(poller, linitial(run)) > 0 || head->parent.key == NULL ||
		head->height - last->height > MOST_HEADERS ||
		header_is_canonical(step->chain, linitial(run)))
		return false;
	return last->height == head->height ? !same_block(last, head)
										: last->height != poller->node.inquiry.to_height;
}

StepResult
take_higher_headers(Step *step)
{
	List *run = step->poller->node.inquiry.headers;

	if (run == NIL)
		return look_higher(step);
	if (!is_suspect_run(step, run))
		graft(step->poller, run);
	else if (step->poller->is_retry)
		graft(step->poller, list_make1(step->poller->status.head));
	else
		return STEP_POLL_NOW;
	return link_branch(step);
}

/* Why the root's parent did not come by its height. */
static Trouble
walk_failure(const Step *step, const Header *root)
{
	const Poller *poller = step->poller;
	const Header *other = answered_header(poller);
	Trouble trouble;

	if (other != NULL && other->height == poller->node.inquiry.from_height)
		trouble = trouble_of(TROUBLE_BROKEN_LINK,
							 "the node's headers did not link to the recorded ones: a "
							 "block's parent is not the block below it");
	else
		trouble = trouble_of(
			TROUBLE_UNSERVED,
			psprintf("the node does not serve the blocks that lead up to %lld: %s",
					 (long long) root->height, answer_failure(poller)));
	trouble.height = step->tip->height + 1;
	return trouble;
}

/* The branch cannot be linked. */
static StepResult
take_obstacle(Step *step)
{
	Poller *poller = step->poller;

	if (is_passed(step, step->tip->height + 1, step->tip->height + 1))
		return settle(step, ROOT_PASSED);

	/* A walk over what is pruned was long, and is kept. Any other may be out of date. */
	if (poller->walk_failure.kind != TROUBLE_UNSERVED ||
		((Header *) linitial(poller->branch))->parent.key == NULL)
		forget_branch(poller);
	step->trouble = poller->walk_failure;
	return STEP_FAILED;
}

StepResult
take_genesis_at_obstacle(Step *step)
{
	return has_other_genesis(step) ? refuse_stranger(step) : take_obstacle(step);
}

static StepResult
take_lacking_parent(Step *step)
{
	Poller *poller = step->poller;
	Header *root = linitial(poller->branch);

	/* The chain may skip those heights, or a cache may go on serving an orphan. */
	if (poller->node.inquiry.from_height != NO_HEIGHT)
	{
		poller->walk_failure = walk_failure(step, root);
		if (ask_for_hash(step, STEP_DOWN, root->parent))
			return STEP_ASKED;
	}
	return step->settings->genesis_key ? ask_heights(step, STEP_GAP_GENESIS, 0, 0)
									   : take_obstacle(step);
}

StepResult
take_lower_headers(Step *step)
{
	Poller *poller = step->poller;
	List *run = poller->node.inquiry.headers;
	Header *first = answered_header(poller);
	int length = 1;

	if (!is_parent_of(first, linitial(poller->branch)) ||
		(first->parent.key == NULL && poller->node.inquiry.from_height == NO_HEIGHT &&
		 first->height > 1))
		return take_lacking_parent(step);

	while (length < list_length(run) && !is_rooted(step, list_nth(run, length - 1)))
		length++;
	run_prepend(poller, &poller->branch, list_truncate(run, length));
	run_keep(&poller->branch, 0, MOST_HEADERS);
	return link_branch(step);
}

/* A node that does not answer may have dropped its old headers, and the walk will tell. */
StepResult
take_ancestry(Step *step)
{
	List *run = step->poller->node.inquiry.headers;
	Header *oldest = canonical_at_or_above(step->chain, 0);
	bool shares = run == NIL;
	ListCell *cell;

	foreach (cell, run)
	{
		const Header *header = lfirst(cell);

		shares |= header_is_canonical(step->chain, header) ||
				  is_parent_of(oldest, header) ||
				  keys_equal(header->parent.key, oldest->parent.key);
	}
	step->poller->ancestry_checked = true;
	return shares ? link_branch(step) : refuse_stranger(step);
}

/* If the node has our header under the gap, its branch forks somewhere in the gap. */
StepResult
take_header_under_gap(Step *step)
{
	Poller *poller = step->poller;
	const Header *header = answered_header(poller);

	if (header != NULL && header_is_canonical(step->chain, header))
		return settle(step, ROOT_IN_GAP);
	if (header == NULL && !poller->node.inquiry.no_such_block)
		return step_fail(step, TROUBLE_FAILING, answer_failure(poller));
	poller->denied_height = poller->node.inquiry.from_height;
	return link_branch(step);
}
