/*
 * apply.c
 *	  Bring a chain's guarded tables into line with a reorg or a rewind.
 *
 * Retracting, undoing and moving the loaders happen in the transaction that
 * changes lineage. A table whose orphans the view can hide by their hash may be
 * left to the sweep, by choice or because its DELETE failed. Any other table's
 * failure is the reorg's.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/attempt.h"
#include "catalog/guard_relation.h"
#include "retract/apply.h"
#include "retract/order.h"
#include "retract/retract.h"
#include "state/capture.h"
#include "state/undo.h"

/* The columns of reorg_guard.hole. */
enum
{
	HOLE_GUARD_ID,
	HOLE_ID,
	HOLE_FROM_HEIGHT,
	HOLE_TO_HEIGHT,
	HOLE_REASON
};

typedef struct Job
{
	Guard *guard;
	const Reorg *reorg;
	int64 highest; /* of the rows retracted */
} Job;

static void
add_hole(const Guard *guard, int64 from, int64 to, const char *reason)
{
	StoreRow row = {0};

	if (from > to)
		return;
	row_set_int64(&row, HOLE_GUARD_ID, guard->id);
	row_set_int64(&row, HOLE_ID, store_nextval(HOLE_SEQUENCE));
	row_set_int64(&row, HOLE_FROM_HEIGHT, from);
	row_set_int64(&row, HOLE_TO_HEIGHT, to);
	row_set_string(&row, HOLE_REASON, reason);
	store_insert(HOLE_TABLE, &row);
}

void
note_failure(Guard *guard, const ErrorData *error)
{
	/* The worker meets the same failure in every pass; its log should not. */
	if (guard->last_error == NULL || strcmp(guard->last_error, error->message) != 0 ||
		MyBackendType != B_BG_WORKER)
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("could not retract rows from %s: %s",
								 guard_table_name(guard), error->message),
						  errdetail("The view hides them, and the sweep will try again."),
						  errhint("reorg_check_table() may name the cause.")));
	guard->last_error = error->message;
}

/* Over checkpoints, all that is not proven to be of the new branch is suspect. */
static bool
is_replaced(const RowGroup *group, const void *arg)
{
	const Reorg *reorg = arg;
	const Verdict *verdict = group->verdict;

	if (verdict->key == NULL || verdict_is_superseded(verdict))
		return true;
	return !reorg->exact && !verdict->proven && group->height <= reorg->old_height;
}

static void
retract_chosen(Job *job, Chooser choose)
{
	Guard *guard = job->guard;
	bool keeps_rows = guard->chain->retraction == RETRACT_OFF;
	Occasion occasion = {.reorg = job->reorg};
	Doomed doomed =
		find_doomed(guard, height_range(job->reorg->fork_height + 1, job->reorg->ceiling),
					choose, job->reorg);

	if (doomed.blocks == NIL)
		return;
	job->highest = doomed.heights.items[doomed.heights.count - 1];
	if (keeps_rows && doomed.has_hashless)
		ereport(
			WARNING,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("%s has rows of replaced blocks with no hash, and retraction is off",
					guard_table_name(guard)),
			 errdetail("The view cannot tell them from their replacements."),
			 errhint("Delete the rows with no hash above height %lld.",
					 (long long) job->reorg->fork_height)));
	if (keeps_rows)
		remember_doomed(guard, doomed, job->reorg);
	else
		retract_doomed(guard, doomed, &occasion);

	/* Rows of the new branch have shared the table with orphans, or will. */
	if (doomed.spared_any || (doomed.mixed && guard->restore) || keeps_rows)
		private_run("SELECT reorg_guard.note_swallowed($1, $2)",
					SQL_ARGS(int64_arg(guard->id), int64s_arg(doomed.heights)), NULL, NULL);
}

static void
retract_replaced(void *arg)
{
	Job *job = arg;
	Occasion occasion = {.reorg = job->reorg};

	if (job->guard->hash_column != NULL)
		retract_chosen(job, is_replaced);
	else
		job->highest = retract_heights(job->guard, job->reorg->fork_height + 1,
									   job->reorg->ceiling, &occasion);
}

static void
retract_rows_without_hash(void *arg)
{
	retract_chosen(arg, has_no_hash);
}

/* Leave a table to the sweep, except for rows that it could not tell from new ones. */
static void
defer(Job *job)
{
	Guard *guard = job->guard;
	int64 from = job->reorg->fork_height + 1;

	if (guard_may_lack_hash(guard) && attempt(retract_rows_without_hash, job) != NULL)
		guard->pending_by_height = true;
	guard->pending_from =
		guard->pending_from == NO_HEIGHT ? from : Min(guard->pending_from, from);
	guard->pending_to = Max(guard->pending_to, job->reorg->old_height);
	guard_save(guard);
}

/* Deleting from it would fail too, or cascade past the archive. */
static bool
child_has_failed(const Rewind *rewind, const Target *target)
{
	ListCell *cell;

	foreach (cell, rewind->targets)
	{
		Target *other = lfirst(cell);

		if (other->failed && refers_to(other->guard, target->guard))
			return true;
	}
	return false;
}

static void
retract_unowned(const Rewind *rewind, Target *target, const Reorg *reorg)
{
	Guard *guard = target->guard;
	Job job = {guard, reorg, NO_HEIGHT};
	RetractionMode mode = rewind->chain->retraction;
	ErrorData *error;

	if (mode == RETRACT_OFF)
	{
		if ((error = attempt(retract_replaced, &job)) != NULL)
			note_failure(guard, error);
	}
	else if (target->forced || !reorg->exact)
		retract_replaced(&job);
	else if (mode == RETRACT_DEFERRED && !(guard->restore && reorg->returning))
		defer(&job);
	else
	{
		target->failed = child_has_failed(rewind, target);
		if (!target->failed && (error = attempt(retract_replaced, &job)) != NULL)
		{
			target->failed = true;
			note_failure(guard, error);
		}
		if (target->failed)
			defer(&job);
	}

	add_hole(
		guard, reorg->fork_height + 1,
		Min(Max(Max(reorg->old_height, reorg->new_height), job.highest), reorg->ceiling),
		"replaced");
}

static void
rewind_rows(const Target *target, const Reorg *reorg)
{
	Occasion occasion = {.reorg = reorg, .by_height = true};
	int64 highest =
		retract_heights(target->guard, target->rewind_from, MAX_HEIGHT, &occasion);

	if (target->loader == NULL)
		add_hole(
			target->guard, target->rewind_from,
			Max(highest, reorg ? Max(reorg->old_height, reorg->new_height) : NO_HEIGHT),
			"rewound");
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
	return target->guard->kind == GUARD_STATE && target->rewind_from != NO_REWIND;
}

/* True if a trigger wrote to a state table after one had been undone. */
static bool
retract_each_table(Rewind *rewind, const Reorg *reorg)
{
	bool any_undone = false;
	bool disturbed = false;
	ListCell *cell;

	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);
		uint64 captured = capture_count();

		if (rewinds_state(target))
		{
			rewind_state(target);
			any_undone = true;
			continue;
		}
		if (target->rewind_from != NO_REWIND)
			rewind_rows(target, reorg);
		else if (target->loader == NULL && reorg != NULL)
			retract_unowned(rewind, target, reorg);
		disturbed |= any_undone && capture_count() != captured;
	}
	return disturbed;
}

/* Carry out a plan. "reorg" is NULL for a repair. */
void
tables_retract(Rewind *rewind, const Reorg *reorg)
{
	ListCell *cell;
	bool disturbed;

	if (rewind->outrun != NULL)
		rewind_refuse(rewind);

	foreach (cell, rewind->loaders)
	{
		Loader *loader = lfirst(cell);

		if (loader->target < loader->position && loader_has_state(rewind, loader))
		{
			loader->undo_batch = batch_for_undo(loader);
			capture_open_batch(loader->id, loader->undo_batch, true);
		}
	}
	foreach (cell, rewind->targets)
		if (reorg != NULL)
			guards_unverify(list_make1(((Target *) lfirst(cell))->guard),
							reorg->fork_height);

	disturbed = retract_each_table(rewind, reorg);
	foreach (cell, rewind->targets)
		if (disturbed && rewinds_state(lfirst(cell)))
			rewind_state(lfirst(cell));
	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);

		if (rewinds_state(target))
			undo_finish(target->guard, target->loader->undo_batch, target->rewind_from,
						reorg ? reorg->id : NO_REORG);
	}

	foreach (cell, rewind->loaders)
	{
		Loader *loader = lfirst(cell);

		if (loader->target < loader->position)
		{
			loader_move_back(loader);
			capture_open_batch(loader->id, NO_BATCH, false);
		}
	}
}
