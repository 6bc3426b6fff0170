/*
 * fork_choice.c
 *	  Decide what a header does to its chain.
 *
 * This file only reads lineage. It traces the header's branch down to the
 * canonical chain, finds what the branch conflicts with, and names the outcome;
 * record.c carries that out.
 */
#include "postgres.h"

#include "catalog/loader.h"
#include "lineage/fork_choice.h"
#include "lineage/refusal_memo.h"
#include "lineage/work.h"

/* Follow parents down to the canonical chain, or as far as they are recorded. */
static Numeric
trace_branch(const Chain *chain, Decision *decision)
{
	Numeric work = int64_to_numeric(0);
	Header *header = decision->head;

	for (;;)
	{
		Header *parent = keys_equal(header->parent.key, decision->old_tip->hash.key)
							 ? decision->old_tip
							 : header_by_key(chain, header->parent.key);

		if (chain->heaviest)
			add_work(&work, header);
		decision->lacks_work |= header->work == NULL;
		if (parent != NULL)
			check_parent_height(header, parent);
		if (parent == NULL || parent->status == STATUS_CANONICAL)
		{
			decision->root = header;
			decision->fork = parent;
			decision->linked = parent != NULL;
			return work;
		}
		tids_append(&decision->below_head, &parent->tid);
		if (header != decision->head)
			header_free(header);
		header = parent;
	}
}

Header *
branch_root(const Chain *chain, Header *head)
{
	Decision decision = {.head = head, .old_tip = canonical_tip(chain)};

	trace_branch(chain, &decision);
	return decision.root;
}

/* Does this canonical header rule out "head" as a block somewhere below it? */
static bool
rules_out(const Header *above, const Header *head)
{
	if (above->parent.key == NULL || keys_equal(above->parent.key, head->hash.key))
		return false;
	return above->height == head->height + 1 ||
		   (above->parent_height != NO_HEIGHT && above->parent_height <= head->height);
}

/* Is there a canonical header, or a link, where this header would go? */
static bool
place_is_taken(const Chain *chain, const Header *header)
{
	Header *next = canonical_at_or_above(chain, header->height);

	return next != NULL && (next->height == header->height || rules_out(next, header));
}

static bool
is_named_by_next(const Chain *chain, const Header *header)
{
	Header *next = canonical_at_or_above(chain, header->height + 1);

	return next != NULL && keys_equal(next->parent.key, header->hash.key);
}

/* Find whether the branch rejoins the chain, and whether it conflicts with it. */
static bool
find_conflict(const Chain *chain, Decision *decision)
{
	Header *head = decision->head;
	Header *next;

	if (decision->fork_height >= decision->old_tip->height)
		return false;

	if (decision->rejoin == NULL && head->status != STATUS_CANONICAL)
	{
		next = canonical_at_or_above(chain, head->height + 1);
		if (next != NULL && keys_equal(next->parent.key, head->hash.key))
			decision->rejoin = next;
	}

	next = canonical_at_or_above(chain, decision->fork_height + 1);
	if (decision->rejoin != NULL)
		return next->height < decision->rejoin->height;
	return head->status == STATUS_CANONICAL || next->height <= head->height ||
		   rules_out(next, head);
}

/*
 * Is there a gap between these two, with backfilled history below it? Then nothing
 * ties them, and a reorg in that history must not take the live chain with it.
 */
static bool
history_ends_between(const Chain *chain, const Header *head, const Header *below,
					 const Header *above)
{
	int64 top = Max(below->height, head->height);

	return top < chain->backfilled_below && above->parent_height == NO_HEIGHT &&
		   above->height > top + 1;
}

/* Measure what would be removed. Returns its work, where that matters. */
static Numeric
measure_removal(const Chain *chain, Decision *decision, Intent intent)
{
	bool may_be_history =
		intent == INTENT_OFFER && decision->linked && decision->rejoin == NULL;
	Header *below = NULL;
	Numeric work = int64_to_numeric(0);
	int64 count = 0;
	int64 previous = decision->fork_height;
	StoreScan scan;
	Header *header;

	decision->exact = decision->linked && decision->rejoin == NULL;
	lineage_scan(&scan, chain, HEADER_CANONICAL, decision->fork_height + 1,
				 decision->rejoin ? decision->rejoin->height - 1 : MAX_HEIGHT);
	while ((header = lineage_next(&scan, ForwardScanDirection)) != NULL)
	{
		if (may_be_history && below != NULL &&
			history_ends_between(chain, decision->head, below, header))
		{
			decision->in_backfill = true;
			decision->old_tip = below;
			break;
		}
		if (count++ == 0)
			decision->lowest_removed = header->height;
		if (header->parent_height != previous)
			decision->exact = false;
		if (chain->heaviest)
			add_work(&work, header);
		decision->lacks_work |= header->work == NULL;
		previous = header->height;
		if (below != NULL)
			header_free(below);
		below = header;
	}
	scan_end(&scan);

	decision->highest_removed = previous;
	decision->removed = count;
	if (!decision->exact)
		count = previous - decision->fork_height;
	decision->depth = (int) Min(count, PG_INT32_MAX);
	return work;
}

static Halt
reason_to_halt(const Chain *chain, const Decision *decision)
{
	if (decision->fork == NULL)
		return (Halt){HALT_NO_ANCESTOR,
					  "it has no common ancestor with the recorded chain"};
	if (crosses_mark(decision, chain->finalized_height))
		return (Halt){HALT_FINALIZED,
					  psprintf("it forks at %lld, below the finalized block %lld",
							   (long long) decision->fork_height,
							   (long long) chain->finalized_height)};
	if (chain->max_depth >= 0 && decision->depth > chain->max_depth)
		return (Halt){HALT_MAX_DEPTH, psprintf("it replaces %d blocks, and max_depth is %d",
											   decision->depth, chain->max_depth)};
	return (Halt){HALT_NONE};
}

/*
 * Fork a branch that has no link from the canonical header below it. False if
 * its root names a parent that could still be fetched.
 */
static bool
fork_without_link(const Chain *chain, Decision *decision, Intent intent)
{
	Header *root = decision->root;

	if (root->parent.key != NULL && root->height > 0 && intent != INTENT_ACCEPT &&
		canonical_at_or_below(chain, root->height) != NULL)
		return false;

	decision->fork = canonical_at_or_below(chain, root->height - 1);
	return true;
}

static Decision *
settle_conflict(const Chain *chain, Decision *decision, Numeric branch_work, Intent intent)
{
	Numeric removed_work = measure_removal(chain, decision, intent);

	/* The worker's headers carry real work, beside which a loader's 1 would never count. */
	if (chain->heaviest && decision->lacks_work && chain_is_followed(chain))
	{
		branch_work = int64_to_numeric(decision->below_head.count + 1);
		removed_work = int64_to_numeric(decision->depth);
	}

	/* A canonical child vouches for the branch, whatever its work. */
	if (intent == INTENT_OFFER && decision->rejoin == NULL && chain->heaviest &&
		work_compare(branch_work, removed_work) <= 0)
		return refuse_branch(chain, decision, OUTCOME_SIDE,
							 work_minus(removed_work, branch_work));

	if (intent != INTENT_ACCEPT)
		decision->halt = reason_to_halt(chain, decision);
	if (decision->halt.cause != HALT_NONE)
		return refuse_branch(chain, decision, OUTCOME_HALTED, NULL);

	decision->too_low = (intent == INTENT_OFFER || intent == INTENT_FOLLOW) &&
						drops_too_far(chain, decision);
	if (decision->too_low)
		return refuse_branch(chain, decision, OUTCOME_SIDE, NULL);

	decision->outcome = OUTCOME_REORG;
	return decision;
}

/*
 * In a gap, nothing shows that a replaced checkpoint is back on the chain. Only a loader
 * that has yet to pass it can have it from a node, and not from a feed that repeats itself.
 */
static bool
may_return_to_gap(const Chain *chain, const Header *head)
{
	List *loaders;
	ListCell *cell;

	if (head->status != STATUS_SUPERSEDED || head->parent.key != NULL)
		return true;
	loaders = loader_list(chain);
	foreach (cell, loaders)
		if (((Loader *) lfirst(cell))->position <= head->height)
			return true;
	return false;
}

/*
 * Decide the fate of the branch that ends at "head", which need not be recorded
 * yet. A canonical head asks to cut the chain back to it. "rejoin" is a
 * canonical header that has just named head as its parent, or NULL.
 */
Decision *
choose_fork(const Chain *chain, Header *head, Header *rejoin, Intent intent)
{
	Decision *decision = palloc0(sizeof(Decision));
	Numeric work = NULL;
	bool replayed;

	decision->head = head;
	decision->rejoin = rejoin;
	decision->reorg_id = NO_REORG;
	decision->fork_height = NO_HEIGHT;
	decision->old_tip = canonical_tip(chain);
	if (decision->old_tip == NULL)
	{
		decision->outcome = OUTCOME_EXTENDED;
		return decision;
	}

	/* An at-least-once feed sends old headers again; they are no news. */
	replayed = intent == INTENT_OFFER && !chain->heaviest &&
			   (head->late ? head->height <= decision->old_tip->height
						   : head->status == STATUS_SUPERSEDED &&
								 head->height < decision->old_tip->height);
	if (replayed && (place_is_taken(chain, head) ||
					 (!is_named_by_next(chain, head) && !may_return_to_gap(chain, head))))
		return refuse_branch(chain, decision, OUTCOME_SIDE, NULL);
	if (intent == INTENT_OFFER && repeat_refusal(chain, decision))
		return decision;

	if (head->status == STATUS_CANONICAL)
	{
		decision->fork = head;
		decision->linked = true;
	}
	else
		work = trace_branch(chain, decision);

	if (!decision->linked && !fork_without_link(chain, decision, intent))
		return refuse_branch(chain, decision, OUTCOME_WAITING, NULL);
	decision->fork_height =
		decision->fork ? decision->fork->height : decision->root->height - 1;

	if (!find_conflict(chain, decision))
	{
		if (head->height > decision->old_tip->height)
			decision->outcome = OUTCOME_EXTENDED;
		else if (head->status == STATUS_CANONICAL)
			decision->outcome = OUTCOME_DUPLICATE;
		else
			decision->outcome = OUTCOME_BACKFILLED;
		return decision;
	}
	if (replayed && decision->rejoin == NULL)
	{
		decision->outcome = OUTCOME_SIDE;
		return decision;
	}
	return settle_conflict(chain, decision, work, intent);
}
