/*
 * sweep.c
 *	  Remove the rows that lineage disproves now.
 *
 * That is whatever a reorg left: deferred and failed deletes, and rows that were
 * committed after it. It is also rows of blocks that were never canonical, once
 * those are too deep to win. The caller holds the chain's lock, so that no
 * branch returns between judging a row and deleting it.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/identity.h"
#include "catalog/guard_relation.h"
#include "retract/apply.h"
#include "retract/losers.h"
#include "retract/order.h"
#include "retract/retract.h"
#include "retract/sweep.h"

/* What one background step takes on, to keep the chain's lock short. */
#define HEADERS_PER_STEP 1000
#define OLD_HEIGHTS_PER_PASS 64

typedef struct Sweep
{
	Chain *chain;
	List *guards;	  /* children before parents */
	bool thorough;	  /* called by a user: do everything now */
	bool first;		  /* the first step of a pass */
	int64 deep;		  /* the highest height at which any disproved row goes */
	Int64List rivals; /* every contested height */
	bool more;		  /* another step is needed */
} Sweep;

typedef struct Job
{
	Sweep *sweep;
	Guard *guard;
	int64 deep;
	int64 verified; /* when it succeeds */
} Job;

static bool
is_pending(const Guard *guard, int64 height)
{
	return height >= guard->pending_from && height <= guard->pending_to;
}

static bool
is_sweepable(const RowGroup *group, const void *arg)
{
	const Job *job = arg;
	const Verdict *verdict = group->verdict;

	if (job->guard->chain->retraction == RETRACT_OFF)
		return verdict->disproved && !verdict_is_superseded(verdict);
	if (verdict->key == NULL && job->guard->pending_by_height &&
		is_pending(job->guard, group->height))
		return true;
	return verdict_is_superseded(verdict) ||
		   (verdict->disproved && group->height <= job->deep);
}

static void
remove_doomed(const Job *job, Doomed doomed)
{
	Guard *guard = job->guard;
	Occasion occasion = {0};

	if (guard->kind == GUARD_HEADERS)
		retract_rows_of_losers(guard, doomed);
	if (guard->loader_id != NO_LOADER)
		tables_retract(
			rewind_for_sweep(guard->chain, guard->loader_id, doomed.heights.items[0]),
			NULL);

	if (guard->chain->retraction == RETRACT_OFF)
		remember_doomed(guard, doomed, NULL);
	else
		retract_doomed(guard, doomed, &occasion);

	if (guard->loader_id == NO_LOADER)
		note_swept(guard, doomed);
}

/* NOLINTBEGIN(misc-no-recursion): bounded by the guards that precede this one */
static void
sweep_heights(const Job *job, Heights heights)
{
	Doomed doomed = find_doomed(job->guard, heights, is_sweepable, job);
	ListCell *cell;

	if (doomed.blocks == NIL)
		return;

	/* Rows that refer to these may be in later blocks, which are not due yet. */
	foreach (cell, job->sweep->guards)
	{
		Job child = {job->sweep, lfirst(cell), doomed.has_strays ? MAX_HEIGHT : job->deep};
		Heights span = height_list(doomed.heights);

		if (child.guard == job->guard)
			break;
		if (child.guard->kind != GUARD_STATE && refers_to(child.guard, job->guard))
			sweep_heights(&child, height_range(span.from, Max(span.to + SWEEP_DEPTH,
															  job->guard->pending_to)));
	}
	remove_doomed(job, doomed);
}
/* NOLINTEND(misc-no-recursion) */

static Int64List
contested_heights(const Chain *chain)
{
	Int64List heights = {0};
	StoreScan scan;

	lineage_scan(&scan, chain, HEADER_RIVAL, 0, MAX_HEIGHT);
	while (scan_next(&scan, ForwardScanDirection))
		if (heights.count == 0 || heights.items[heights.count - 1] != scanned_height(&scan))
			int64s_append(&heights, scanned_height(&scan));
	scan_end(&scan);
	return heights;
}

/* A background pass takes the recent ones, and a slice of the old ones at random. */
static Int64List
rivals_to_visit(const Job *job)
{
	Int64List all = job->sweep->rivals;
	Int64List chosen = {0};
	int slices = (all.count + OLD_HEIGHTS_PER_PASS - 1) / OLD_HEIGHTS_PER_PASS;
	int slice;

	if (job->sweep->thorough || slices <= 1)
		return all;
	slice = (int) (GetCurrentTimestamp() % slices);
	for (int i = 0; i < all.count; i++)
		if (i / OLD_HEIGHTS_PER_PASS == slice || all.items[i] > job->sweep->deep ||
			is_pending(job->guard, all.items[i]))
			int64s_append(&chosen, all.items[i]);
	return chosen;
}

/* The next heights to verify. Below the oldest header there is nothing to disprove. */
static Heights
next_window(const Job *job, bool limited)
{
	Heights window = height_range(job->guard->verified_height + 1, job->sweep->deep);
	StoreScan scan;
	int count = 0;

	lineage_scan(&scan, job->sweep->chain, HEADER_CANONICAL, window.from, MAX_HEIGHT);
	while (scan_next(&scan, ForwardScanDirection))
	{
		int64 height = scanned_height(&scan);
		int64 parent = scanned_parent_height(&scan);

		if (count++ == 0)
			window.from = Max(window.from, parent == NO_HEIGHT ? height : parent + 1);
		if (!limited || height >= window.to)
			break;
		if (count == HEADERS_PER_STEP)
			window.to = height;
	}
	scan_end(&scan);
	return window;
}

static void
sweep_table(void *arg)
{
	Job *job = arg;
	Guard *guard = job->guard;
	bool in_steps = !job->sweep->thorough && guard_is_cheap_to_probe(guard);
	Heights window = next_window(job, in_steps);
	bool owed = guard->pending_from != NO_HEIGHT || guard->last_error != NULL;

	/* Without an index every look is a full scan, so look only when there is reason. */
	if (!job->sweep->thorough && !in_steps && !owed &&
		job->sweep->deep - guard->verified_height < SWEEP_DEPTH)
		return;

	if (guard->pending_by_height)
		sweep_heights(job, height_range(guard->pending_from, guard->pending_to));
	if ((job->sweep->first || owed) && guard->chain->retraction != RETRACT_OFF)
		sweep_heights(job, height_list(rivals_to_visit(job)));
	sweep_heights(job, window);

	job->verified = Max(guard->verified_height, window.to);
	job->sweep->more |= job->verified < job->sweep->deep;
}

static void
sweep_guard(Sweep *sweep, Guard *guard)
{
	Job job = {sweep, guard, sweep->deep, guard->verified_height};
	char *old_error = guard->last_error;
	ErrorData *error = attempt(sweep_table, &job);

	if (error != NULL)
	{
		note_failure(guard, error);
		if (old_error == NULL || strcmp(old_error, guard->last_error) != 0)
			guard_save(guard);
		return;
	}
	if (job.verified == guard->verified_height && guard->pending_from == NO_HEIGHT &&
		old_error == NULL)
		return;

	guard->verified_height = job.verified;
	guard->released_height = chain_released(sweep->chain, tip_height(sweep->chain));
	guard->pending_from = guard->pending_to = NO_HEIGHT;
	guard->pending_by_height = false;
	guard->last_error = NULL;
	guard_save(guard);
}

static bool
sweep_chain(Chain *chain, bool thorough, bool first)
{
	Sweep sweep = {.chain = chain, .thorough = thorough, .first = first};
	ListCell *cell;

	prevent_reentry();
	sweep.guards = guards_in_delete_order(chain);
	sweep.deep = Max(tip_height(chain) - SWEEP_DEPTH, NO_HEIGHT);
	if (sweep.guards != NIL)
		sweep.rivals = contested_heights(chain);

	foreach (cell, sweep.guards)
	{
		Guard *guard = lfirst(cell);

		/* A table that failed gets one try in each pass. */
		if (guard->kind != GUARD_STATE && (first || guard->last_error == NULL))
			sweep_guard(&sweep, guard);
	}
	return sweep.more;
}

/* Do a bounded part of a background pass. True if there is more. */
bool
sweep_step(Chain *chain, bool first)
{
	return sweep_chain(chain, false, first);
}

/* Do the deletes that reorgs left from this height up. A failure is the caller's. */
void
sweep_pending(Chain *chain, int64 from)
{
	List *guards = guard_list(chain);
	Sweep sweep = {.chain = chain};
	bool any = false;
	ListCell *cell;

	foreach (cell, guards)
		any |= ((Guard *) lfirst(cell))->pending_to >= Max(from, 0);
	if (!any || chain->retraction == RETRACT_OFF)
		return;

	sweep.guards = guards_in_delete_order(chain);
	foreach (cell, sweep.guards)
	{
		Job job = {&sweep, lfirst(cell), NO_HEIGHT};

		sweep_heights(&job, height_range(from, job.guard->pending_to));
	}
}

SQL_FUNCTION(reorg_guard_sweep);

/* reorg_guard.sweep(chain, from_height) */
Datum
reorg_guard_sweep(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	if (!PG_ARGISNULL(1))
		guards_unverify(guard_list(chain), height_arg(fcinfo, 1, "from_height") - 1);
	sweep_chain(chain, true, true);
	PG_RETURN_VOID();
}
