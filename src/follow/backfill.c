/*
 * backfill.c
 *	  Fetch the headers below the oldest, and in the gaps above it.
 *
 * A recorded header vouches for its parent, so each stretch is fetched downwards, in
 * the pauses between polls.
 */
#include "postgres.h"

#include "base/query.h"
#include "catalog/loader.h"
#include "catalog/worker_state.h"
#include "follow/backfill.h"
#include "follow/quorum.h"
#include "follow/run.h"
#include "lineage/history.h"

#define LOOK_INTERVAL_MS 500

/* A stretch of heights to fetch, from a recorded header down. */
typedef struct Stretch
{
	Header *child;
	int64 lowest;
	int64 reach; /* lower still, since the headers under a gap may be orphans */
} Stretch;

/* The lowest height that somebody has asked for, or MAX_HEIGHT. */
static int64
lowest_wanted(const Step *step)
{
	const FollowSettings *settings = step->settings;
	int64 wanted = lowest_header_needed(step->chain);

	return settings->backfilled || settings->start_height == NO_HEIGHT
			   ? wanted
			   : Min(wanted, settings->start_height);
}

/* The highest gap that is wanted or would be kept, and then what is wanted below all. */
static Stretch
next_stretch(const Step *step)
{
	const Chain *chain = step->chain;
	int64 wanted = lowest_wanted(step);
	int64 floor = Min(wanted, Max(tip_height(chain) - chain->keep_blocks + 1,
								  Max(step->settings->start_height, chain->sparse_below)));
	Stretch stretch = {NULL};
	StoreScan scan;
	Header *child;

	lineage_scan(&scan, chain, HEADER_UNLINKED, floor + 1, MAX_HEIGHT);
	while (stretch.child == NULL && (child = lineage_next(&scan, BackwardScanDirection)))
	{
		Header *below = canonical_at_or_below(chain, child->height - 1);

		if (below != NULL && !int64s_contain(step->poller->given_up, child->height))
			stretch = (Stretch){child, below->height,
								Max(canonical_at_or_above(chain, 0)->height, floor)};
	}
	scan_end(&scan);

	child =
		stretch.child || wanted == MAX_HEIGHT ? NULL : canonical_at_or_above(chain, wanted);
	if (child != NULL && child->height > wanted &&
		!int64s_contain(step->poller->given_up, child->height) &&
		(child->parent_height == NO_HEIGHT || child->parent_height >= wanted))
		stretch = (Stretch){child, wanted, wanted};
	return stretch;
}

static StepResult
look_later(Poller *poller)
{
	poller->next_look = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		streak_is_steady(&poller->history_failures) ? STEADY_MS : LOOK_INTERVAL_MS);
	return STEP_LEVEL;
}

static void
forget_history(Poller *poller)
{
	run_clear(&poller->history);
	poller->history_failures.polls = 0;
	poller->history_trouble.kind = TROUBLE_NONE;
}

/* It is trouble once it has lasted. The head is followed meanwhile. */
void
note_history_failure(Poller *poller, const char *why)
{
	Streak *failures = &poller->history_failures;

	streak_goes_on(failures);
	(void) look_later(poller);

	/* By then the other endpoints have had their turn. */
	if (!streak_is_steady(failures) ||
		TimestampDifferenceMilliseconds(failures->since, GetCurrentTimestamp()) <
			2 * poller->follower->settings->poll_ms)
		return;
	poller->history_trouble = trouble_of(
		TROUBLE_HISTORY, psprintf("the headers below %lld cannot be recorded: %s",
								  (long long) poller->history_top, why));
	poller->history_trouble.height = poller->history_top - 1;
}

static StepResult
fail_history(Step *step, const char *why)
{
	note_history_failure(step->poller, why);
	return STEP_LEVEL;
}

static StepResult
give_up(Step *step)
{
	MemoryContext caller = MemoryContextSwitchTo(step->follower->context);

	int64s_append(&step->poller->given_up, step->poller->history_top);
	MemoryContextSwitchTo(caller);
	forget_history(step->poller);
	return STEP_LEVEL;
}

static void
note_backfilled(Step *step)
{
	FollowSettings *settings = step->settings;

	if (!settings->backfilled)
		private_run("UPDATE reorg_guard.follower SET backfilled = true"
					" WHERE chain_id = $1 AND revision = $2",
					SQL_ARGS(int64_arg(settings->chain_id), int64_arg(settings->revision)),
					NULL, NULL);
	settings->backfilled = true;
}

/*
 * A table may have rows of two blocks at a height far below the oldest header. Like a
 * stretch, that header is known by the height above it, and is given up in the same list.
 */
static StepResult
ask_for_lone_header(Step *step)
{
	Poller *poller = step->poller;
	int64 height = private_int64(
		"SELECT reorg_guard.header_to_settle($1, ARRAY(SELECT unnest($2) - 1))",
		SQL_ARGS(int64_arg(step->chain->id), int64s_arg(poller->given_up)));

	if (height == NO_HEIGHT || height + 1 != poller->history_top)
		forget_history(poller);
	if (height == NO_HEIGHT)
		return look_later(poller);
	poller->history_top = height + 1;
	return ask_heights(step, STEP_LONE_HEADER, height, height);
}

/* Called when there is nothing newer to fetch, and the endpoint is on our chain. */
StepResult
start_backfill(Step *step)
{
	Poller *poller = step->poller;
	Stretch stretch;

	if (GetCurrentTimestamp() < poller->next_look)
		return STEP_LEVEL;
	stretch = next_stretch(step);
	if (stretch.child == NULL)
	{
		note_backfilled(step);
		return ask_for_lone_header(step);
	}
	if (stretch.child->height != poller->history_top)
		forget_history(poller);

	/* From the child itself, since a checkpoint does not know its parent. */
	poller->history_top = stretch.child->height;
	return ask_heights(step, STEP_HISTORY, stretch.child->height, stretch.reach);
}

static StepResult
record_history(Step *step, bool under_break)
{
	Poller *poller = step->poller;
	List *run = agreed_run(step->follower, poller->history,
						   AGREE_FROM_TOP | (under_break ? AGREE_ANYWHERE : 0));
	Header *child;

	if (list_length(run) < (under_break ? 1 : 2))
		return fail_history(step, "too few endpoints have shown the same ones");
	if (!lock_unmoved(step) ||
		(child = canonical_at(step->chain, poller->history_top)) == NULL)
		return STEP_POLL_NOW;

	/* Another poller may have been quicker. */
	if (!under_break && child->parent_height != NO_HEIGHT &&
		header_is_canonical(step->chain, list_nth(run, list_length(run) - 2)))
		step->made_progress = true;

	step->made_progress |=
		under_break ? record_under_break(step->chain, child, run)
					: record_ancestors(step->chain, run, !step->settings->check_parents);
	if (!step->made_progress)
		return under_break ? give_up(step)
						   : fail_history(step, "they conflict with the recorded ones");
	forget_history(poller);
	return STEP_POLL_NOW;
}

/* The child's parent cannot be had. */
static StepResult
take_break(Step *step, const char *why)
{
	Stretch stretch = next_stretch(step);

	if (stretch.child == NULL || stretch.child->height != step->poller->history_top)
		return STEP_POLL_NOW;
	if (!is_passed(step, stretch.lowest, stretch.child->height))
		return fail_history(step, why);
	return ask_heights(step, STEP_UNDER_BREAK, stretch.child->height - 1,
					   Max(stretch.lowest, stretch.reach));
}

StepResult
take_history(Step *step)
{
	Poller *poller = step->poller;
	const Inquiry *answer = &poller->node.inquiry;
	Header *child = answered_header(poller);

	run_clear(&poller->history);
	if (child == NULL || child->height != poller->history_top)
		return take_break(step, answer_failure(poller));
	if (!header_is_canonical(step->chain, child))
		return take_break(step, "the node has another block there");
	run_prepend(poller, &poller->history, answer->headers);
	if (list_length(answer->headers) > 1)
		return record_history(step, false);

	/* This chain begins at 1. */
	if (child->parent.key == NULL && child->height <= 1)
		return give_up(step);

	poller->walk_failure =
		trouble_of(TROUBLE_HISTORY,
				   answer->failure ? answer->failure
								   : "a link is broken, since that block's parent is not "
									 "the block below it");
	if (child->parent_height != NO_HEIGHT)
		return ask_heights(step, STEP_HISTORY_PARENT, child->parent_height,
						   child->parent_height);
	return ask_for_hash(step, STEP_HISTORY_PARENT, child->parent)
			   ? STEP_ASKED
			   : take_break(step, poller->walk_failure.text);
}

StepResult
take_history_parent(Step *step)
{
	Poller *poller = step->poller;
	Header *parent = answered_header(poller);

	if (!is_parent_of(parent, linitial(poller->history)))
		return take_break(step, poller->walk_failure.text);
	run_prepend(poller, &poller->history, list_make1(parent));
	return record_history(step, false);
}

StepResult
take_headers_under_break(Step *step)
{
	Poller *poller = step->poller;

	run_clear(&poller->history);
	run_prepend(poller, &poller->history, poller->node.inquiry.headers);
	return poller->history == NIL ? give_up(step) : record_history(step, true);
}

/* If it cannot be had, health goes on naming the table. */
StepResult
take_lone_header(Step *step)
{
	Poller *poller = step->poller;
	Header *header = answered_header(poller);
	List *agreed;

	run_clear(&poller->history);
	if (header == NULL || header->height != poller->history_top - 1)
		return give_up(step);
	run_prepend(poller, &poller->history, list_make1(header));
	agreed = agreed_run(step->follower, poller->history, AGREE_FROM_TOP);
	if (agreed == NIL)
		return look_later(poller);
	if (!lock_unmoved(step))
		return STEP_POLL_NOW;
	if (!record_sparse_checkpoint(step->chain, linitial(agreed)))
		return give_up(step);
	step->made_progress = true;
	worker_wake_at_commit();
	forget_history(poller);
	return STEP_POLL_NOW;
}
