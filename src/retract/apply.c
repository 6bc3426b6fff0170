/*
 * apply.c
 *	  Bring a chain's guarded tables into line with a reorg or a rewind.
 *
 * Retracting, undoing and moving the loaders happen in the transaction that
 * changes lineage. A table whose orphans the view can hide by their hash may be
 * left to the sweep, by choice or because its DELETE failed. Any other table's
 * failure is the reorg's, unless hold.c sets that table aside.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/attempt.h"
#include "base/gate.h"
#include "catalog/cut.h"
#include "catalog/loader_lock.h"
#include "retract/apply.h"
#include "retract/dependents.h"
#include "retract/holes.h"
#include "retract/marks.h"
#include "retract/order.h"
#include "retract/sift.h"
#include "state/capture.h"
#include "state/undo.h"
#include "watch/claims.h"

/* The tables of one group, which go in one statement. */
typedef struct Job
{
	const RetractionPlan *plan;
	const Reorg *reorg;
	List *targets;
	OccasionKind occasion; /* for those that are not rewound */
	List *selections;	   /* what was found in each, even if the delete then failed */
} Job;

void
note_failure(Guard *guard, const ErrorData *error)
{
	/* The worker meets the same failure in every pass; its log should not. */
	if (guard->last_error == NULL || strcmp(guard->last_error, error->message) != 0 ||
		MyBackendType != B_BG_WORKER)
		ereport(WARNING,
				(errcode(error->sqlerrcode),
				 errmsg("could not retract rows from %s: %s", guard_table_name(guard),
						error_for_reader(error->message, guard->relid)),
				 errdetail("The view hides them, and the sweep will try again."),
				 errhint("reorg_check_table() may name the cause.")));
	guard->last_error = error->message;
	guard->error_code = error->sqlerrcode;
}

static Selection *
select_rows(const Job *job, const Target *target)
{
	const Reorg *reorg = job->reorg;
	Occasion occasion = {job->occasion, reorg, NO_HEIGHT};
	Heights replaced = height_range(0, NO_HEIGHT);
	Selection *sifted = NULL;

	if (target->rewind_from != NO_REWIND)
		return all_rows(target->guard, height_range(target->rewind_from, target->rewind_to),
						(Occasion){OCCASION_REWIND, reorg, NO_HEIGHT});
	if (reorg == NULL || target->loader != NULL)
		return find_rows(target->guard, replaced, occasion);

	replaced = height_range(reorg->fork_height + 1, reorg->ceiling);
	if (target->guard->hash_column == NULL)
		return all_rows(target->guard, replaced, occasion);

	/* A deferral must know its rows even if their DELETE fails. */
	if (occasion.kind == OCCASION_REORG)
		sifted = sift_rows(target->guard, replaced, occasion);
	return sifted ? sifted : find_rows(target->guard, replaced, occasion);
}

static void
warn_of_spared_without_hash(const Selection *selection)
{
	ListCell *cell;

	foreach (cell, selection->blocks)
	{
		const FoundBlock *block = lfirst(cell);

		if (block->has_hash || block->fate.action != ACTION_SPARE)
			continue;
		ereport(
			WARNING,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("%s has rows of replaced blocks with no hash, and retraction is off",
					guard_table_name(selection->guard)),
			 errdetail("The view cannot tell them from their replacements."),
			 errhint("Delete the rows with no hash above height %lld.",
					 (long long) selection->occasion.reorg->fork_height)));
		return;
	}
}

static void
retract_targets(void *arg)
{
	Job *job = arg;
	ListCell *target;
	ListCell *selection;

	job->selections = NIL;
	foreach (target, job->targets)
		job->selections = lappend(job->selections, select_rows(job, lfirst(target)));
	retract_group(job->plan->guards, job->selections);

	forboth (target, job->targets, selection, job->selections)
	{
		((Target *) lfirst(target))->highest = ((Selection *) lfirst(selection))->highest;
		warn_of_spared_without_hash(lfirst(selection));
	}
}

/* Leave a group to the sweep, except for rows that it could not tell from new ones. */
static void
defer(Job *job)
{
	bool failed;
	ListCell *cell;

	job->occasion = OCCASION_DEFERRAL;
	failed = attempt(retract_targets, job) != NULL;
	foreach (cell, job->targets)
	{
		bool was_read = foreach_current_index(cell) < list_length(job->selections);

		mark_owed(((Target *) lfirst(cell))->guard, job->reorg, !was_read);
		if (failed && was_read)
			mark_rows(list_nth(job->selections, foreach_current_index(cell)), true);
	}
}

/* Deleting from the group would fail too, or cascade past the archive. */
static bool
child_has_failed(const Job *job)
{
	ListCell *cell;

	foreach (cell, job->plan->targets)
	{
		Target *other = lfirst(cell);

		if (other->failed &&
			refers_to_group(other->guard, ((Target *) linitial(job->targets))->guard))
			return true;
	}
	return false;
}

static bool
try_to_retract(Job *job)
{
	bool failed = child_has_failed(job);
	ErrorData *error = failed ? NULL : attempt(retract_targets, job);
	ListCell *cell;

	failed |= error != NULL;
	foreach (cell, job->targets)
	{
		Target *target = lfirst(cell);

		target->failed = failed;
		if (error != NULL)
		{
			note_failure(target->guard, error);
			guard_save(target->guard);
		}
	}
	return !failed;
}

void
add_holes(const Target *target, const Reorg *reorg)
{
	int64 top =
		Max(target->highest, reorg ? Max(reorg->old_height, reorg->new_height) : NO_HEIGHT);

	if (target->loader != NULL)
		return;
	if (target->rewind_from != NO_REWIND)
		add_hole(target->guard, target->rewind_from, top, "rewound");
	else if (reorg != NULL)
		add_hole(target->guard, reorg->fork_height + 1, Min(top, reorg->ceiling),
				 "replaced");
}

static void
retract_tables(const RetractionPlan *plan, const Reorg *reorg, List *targets)
{
	Job job = {plan, reorg, targets, OCCASION_REORG};
	RetractionMode mode = plan->chain->retraction;

	/* In a gap, nothing could hide the rows that stayed. */
	bool must_succeed = reorg == NULL || (!reorg->exact && mode != RETRACT_OFF);
	bool may_defer = mode == RETRACT_DEFERRED;
	ListCell *cell;

	foreach (cell, targets)
	{
		const Target *target = lfirst(cell);

		must_succeed |=
			target->forced || target->loader != NULL || target->rewind_from != NO_REWIND;
		may_defer &= !(target->guard->restore && reorg != NULL && reorg->returning);
	}

	if (must_succeed)
		retract_targets(&job);
	else if (may_defer || !try_to_retract(&job))
		defer(&job);
	foreach (cell, targets)
		add_holes(lfirst(cell), reorg);
}

static void
rewind_state(const Target *target)
{
	Int64List batches = {0};

	/* With the undo's own batch, which holds what DELETE triggers have written. */
	batches_above_target(target->loader, &batches);
	int64s_append(&batches, target->loader->undo_batch);
	undo_batches(target->guard, batches);
}

static bool
rewinds_state(const Target *target)
{
	return target->guard->kind == GUARD_STATE && target->rewind_from != NO_REWIND &&
		   !target->aside;
}

/* True if a trigger wrote to a state table after one had been undone. */
static bool
retract_each_table(RetractionPlan *plan, const Reorg *reorg)
{
	bool any_undone = false;
	bool disturbed = false;
	List *left = list_copy(plan->targets);

	while (left != NIL)
	{
		Target *first = linitial(left);
		int count = list_length(guard_group(first->guard));
		uint64 captured = capture_count();

		plan->working = first;
		if (rewinds_state(first))
		{
			rewind_state(first);
			any_undone = true;
		}
		else if (first->guard->kind != GUARD_STATE && !first->aside)
		{
			retract_tables(plan, reorg, list_truncate(list_copy(left), count));
			disturbed |= any_undone && capture_count() != captured;
		}
		left = list_copy_tail(left, count);
	}
	return disturbed;
}

static void
lower_cuts(const RetractionPlan *plan, const Reorg *reorg)
{
	Ceilings ceilings = {0};
	ListCell *cell;

	if (reorg != NULL)
		add_ceiling(&ceilings, NULL, reorg->fork_height);
	foreach (cell, plan->targets)
	{
		const Target *target = lfirst(cell);

		if (target->rewind_from != NO_REWIND)
			add_ceiling(&ceilings, target->guard, target->rewind_from - 1);
	}
	cuts_lower(plan->chain, ceilings, reorg ? "a reorg" : "a rewind");
}

/* NULL if it has none. */
static Target *
first_table(const RetractionPlan *plan, const Loader *loader)
{
	ListCell *cell;

	foreach (cell, plan->targets)
		if (((Target *) lfirst(cell))->loader == loader)
			return lfirst(cell);
	return NULL;
}

static bool
goes_back_now(const RetractionPlan *plan, const Loader *loader)
{
	const Target *table = first_table(plan, loader);

	return goes_back(loader) && !loader->is_busy && (table == NULL || !table->aside);
}

static void
prepare_loader(RetractionPlan *plan, Loader *loader)
{
	plan->working = first_table(plan, loader);
	loader_await_write_backs(loader);
	if (loader_has_state(plan, loader))
	{
		loader->undo_batch = batch_for_undo(loader);
		capture_open_batch(loader->id, loader->undo_batch, true);
	}
}

static void
move_loader_back(const RetractionPlan *plan, Loader *loader)
{
	loader_move_back(loader);
	capture_open_batch(loader->id, NO_BATCH, false);
	claims_take_back(loader->id, loader->target);
	private_run("SELECT reorg_guard.forgive_losses($1, $2, $3)",
				SQL_ARGS(int64_arg(plan->chain->id), int64_arg(loader->id),
						 int64_arg(loader->target)),
				NULL, NULL);
	if (loader->held_from != NOT_HELD)
		note_hold(NO_GUARD, loader->id, NOT_HELD);
}

/* Of a loader and its tables, or else of one table. NOT_HELD ends it. */
void
note_hold(int64 guard_id, int64 loader_id, int64 from)
{
	private_run("SELECT reorg_guard.note_hold($1, $2, $3)",
				SQL_ARGS(int64_arg(guard_id), int64_arg(loader_id),
						 (SqlArg){INT8OID, Int64GetDatum(from), from == NOT_HELD}),
				NULL, NULL);
}

static void
require_idle_loaders(const RetractionPlan *plan)
{
	ListCell *cell;

	foreach (cell, plan->loaders)
	{
		const Loader *loader = lfirst(cell);

		if (loader->is_busy && goes_back(loader))
			ereport(ERROR,
					(errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					 errmsg("loader \"%s\" is in the middle of a batch", loader->name)));
	}
}

/* Carry out a plan, but for the tables that are set aside. "reorg" is NULL for a repair. */
void
apply_plan(RetractionPlan *plan, const Reorg *reorg)
{
	ListCell *cell;
	bool disturbed;

	Assert(plan->chain->held != NULL);
	if (plan->outrun != NULL)
		plan_refuse(plan);
	if (reorg == NULL)
		require_idle_loaders(plan);
	else
		guards_unverify(plan->guards, reorg->fork_height);
	foreach (cell, plan->loaders)
		if (goes_back_now(plan, lfirst(cell)))
			prepare_loader(plan, lfirst(cell));

	disturbed = retract_each_table(plan, reorg);
	foreach (cell, plan->targets)
	{
		plan->working = lfirst(cell);
		if (disturbed && rewinds_state(plan->working))
			rewind_state(plan->working);
	}
	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		plan->working = target;
		if (rewinds_state(target))
			undo_finish(target->guard, target->loader->undo_batch, target->rewind_from,
						reorg ? reorg->id : NO_REORG);
	}
	plan->working = NULL;

	foreach (cell, plan->loaders)
		if (goes_back_now(plan, lfirst(cell)))
			move_loader_back(plan, lfirst(cell));
	lower_cuts(plan, reorg);
}
