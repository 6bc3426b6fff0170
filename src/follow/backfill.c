/*
 * backfill.c
 *	  Fetch the headers below the oldest.
 */
#include "postgres.h"

#include "catalog/loader.h"
#include "follow/backfill.h"
#include "follow/step.h"
#include "lineage/record.h"

/* Fetch what lies below the oldest header, if start_height or a loader wants it. */
StepResult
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

StepResult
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
