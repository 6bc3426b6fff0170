/*
 * hold.c
 *	  Record a reorg without waiting for any table, and catch up with it later.
 *
 * A worker's reorg sets aside each table that is locked, is on another server, or fails. If
 * its view can hide the orphans by their hash, they are left to the sweep. Otherwise the
 * table is "held" from a height: its views end below that, and so do its cuts. A loader is
 * held with all its tables, and is taken to be at that height, but cannot write there.
 *
 * Releasing is the rewind that the reorg left out. Upkeep tries it in every pass, and so
 * does a loader that is about to write.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/attempt.h"
#include "base/gate.h"
#include "base/identity.h"
#include "base/patience.h"
#include "catalog/guard_relation.h"
#include "retract/apply.h"
#include "retract/hold.h"
#include "retract/marks.h"
#include "retract/order.h"

/* Headers queue behind the chain's lock. This is the shortest timeout that there is. */
#define TABLE_LOCK_TIMEOUT "1ms"

typedef struct Application
{
	RetractionPlan *plan;
	const Reorg *reorg;
} Application;

typedef struct Release
{
	Chain *chain;
	const Guard *guard;
	int64 loader_id;
	RetractionPlan *plan;
} Release;

/* Until the enclosing NewGUCNestLevel() ends. */
void
wait_for_no_table(void)
{
	set_local("lock_timeout", TABLE_LOCK_TIMEOUT);
	set_local("reorg_guard.patience", "growing");
}

/* An owned table loses no rows unless its loader goes back. */
static bool
is_affected(const Target *target)
{
	return target->loader == NULL || goes_back(target->loader);
}

/* The parent's rows cannot go while the child's refer to them. */
static bool
waits_with(const Target *other, const Target *aside)
{
	return (other->loader != NULL && other->loader == aside->loader) ||
		   refers_to(aside->guard, other->guard) ||
		   list_member_ptr(aside->guard->cycle, other->guard);
}

static void
set_aside(const RetractionPlan *plan, Target *first)
{
	List *aside = list_make1(first);
	ListCell *cell;

	first->aside = true;
	for (int i = 0; i < list_length(aside); i++)
		foreach (cell, plan->targets)
		{
			Target *other = lfirst(cell);

			if (!other->aside && is_affected(other) &&
				waits_with(other, list_nth(aside, i)))
			{
				other->aside = true;
				aside = lappend(aside, other);
			}
		}
}

/* Applying changes these in memory, where no rollback reaches. */
static List *
copies_of(List *structs, Size size)
{
	List *copies = NIL;
	ListCell *cell;

	foreach (cell, structs)
		copies = lappend(copies, memcpy(palloc(size), lfirst(cell), size));
	return copies;
}

static void
put_back(List *structs, List *copies, Size size)
{
	ListCell *cell;
	ListCell *copy;

	forboth (cell, structs, copy, copies)
		memcpy(lfirst(cell), lfirst(copy), size);
}

static void
apply(void *arg)
{
	const Application *application = arg;

	apply_plan(application->plan, application->reorg);
}

static bool
may_read_all(List *guards)
{
	ListCell *cell;

	foreach (cell, guards)
		if (!session_may_read(((Guard *) lfirst(cell))->relid))
			return false;
	return true;
}

/* Whoever moves a chain need not be a reader of its tables, whose errors may quote rows. */
void
apply_discreetly(RetractionPlan *plan, const Reorg *reorg)
{
	ErrorData *error;

	if (may_read_all(plan->guards))
	{
		apply_plan(plan, reorg);
		return;
	}
	if ((error = attempt(apply, &(Application){plan, reorg})) == NULL)
		return;
	if (plan->working == NULL ||
		error_for_reader(error->message, plan->working->guard->relid) == error->message)
		ReThrowError(error);
	ereport(
		ERROR,
		(errcode(error->sqlerrcode),
		 errmsg("could not retract rows from %s", guard_table_name(plan->working->guard)),
		 errdetail_log("%s", error->message),
		 errhint("The server log has the error. So has a role that may read the table.")));
}

/* False if a table failed. It is then set aside, and nothing else has changed. */
static bool
try_to_apply(RetractionPlan *plan, const Reorg *reorg)
{
	List *loaders = copies_of(plan->loaders, sizeof(Loader));
	List *guards = copies_of(plan->guards, sizeof(Guard));
	List *targets = copies_of(plan->targets, sizeof(Target));
	ErrorData *error = attempt(apply, &(Application){plan, reorg});
	Target *culprit = plan->working;

	if (error == NULL)
		return true;
	put_back(plan->loaders, loaders, sizeof(Loader));
	put_back(plan->guards, guards, sizeof(Guard));
	put_back(plan->targets, targets, sizeof(Target));
	if (culprit == NULL || culprit->aside)
		ReThrowError(error);
	plan->working = NULL;
	note_failure(culprit->guard, error);
	guard_save(culprit->guard);
	set_aside(plan, culprit);
	return false;
}

static void
leave_unowned(Target *target, const Reorg *reorg)
{
	Guard *guard = target->guard;

	Assert(target->aside && guard->kind != GUARD_STATE);

	/* In a gap, a hash proves nothing. */
	if (guard->chain->retraction == RETRACT_OFF ||
		(guard->hash_column != NULL && reorg->exact))
		mark_owed(guard, reorg, true);
	else if (reorg->ceiling == MAX_HEIGHT)
		note_hold(guard->id, NO_LOADER, reorg->fork_height + 1);
	else
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("cannot replace older headers while %s is busy",
							   guard_table_name(guard))));

	/* If it was to go back with a loader's table, it will when that is released. */
	target->rewind_from = NO_REWIND;
	add_holes(target, reorg);
}

/*
 * A release takes every row from a height up, which is too many for a reorg among old
 * headers.
 */
static bool
can_be_left(const Target *target, const Reorg *reorg)
{
	return target->loader != NULL || reorg->ceiling == MAX_HEIGHT;
}

/* Carry out a reorg's plan, as far as the caller's patience allows. */
void
apply_or_hold(RetractionPlan *plan, const Reorg *reorg)
{
	int guc_level;
	ListCell *cell;

	if (!is_impatient())
	{
		apply_discreetly(plan, reorg);
		return;
	}
	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		if (is_affected(target) && can_be_left(target, reorg) &&
			((target->loader != NULL && target->loader->is_busy) ||
			 may_be_remote(target->guard->relid)))
			set_aside(plan, target);
	}
	guc_level = NewGUCNestLevel();
	wait_for_no_table();
	while (!try_to_apply(plan, reorg))
		;
	AtEOXact_GUC(false, guc_level);

	foreach (cell, plan->targets)
		if (((Target *) lfirst(cell))->aside && ((Target *) lfirst(cell))->loader == NULL)
			leave_unowned(lfirst(cell), reorg);

	/* Those that went back are at their targets now. */
	foreach (cell, plan->loaders)
		if (goes_back(lfirst(cell)))
			note_hold(NO_GUARD, ((Loader *) lfirst(cell))->id,
					  ((Loader *) lfirst(cell))->target);
}

static void
release(void *arg)
{
	Release *job = arg;

	Assert(job->chain->held != NULL);
	job->plan = plan_release(job->chain, job->guard, job->loader_id);
	apply_plan(job->plan, NULL);
	note_hold(job->guard ? job->guard->id : NO_GUARD, job->loader_id, NOT_HELD);
}

/* The caller holds the chain's lock. A failure is its own. */
void
release_loader(Chain *chain, int64 loader_id)
{
	release(&(Release){chain, NULL, loader_id});
}

/* Adds the table that failed, if one did, to "blamed". */
static void
try_to_release(Release job, Int64List *blamed)
{
	ErrorData *error = attempt(release, &job);
	Guard *culprit;

	/* No table is to blame if the loader is busy. */
	if (error == NULL || job.plan == NULL || job.plan->working == NULL)
		return;
	culprit = guard_read(job.plan->working->guard->id, LATEST);
	int64s_append(blamed, culprit->id);
	if (culprit->last_error == NULL || strcmp(culprit->last_error, error->message) != 0)
	{
		note_failure(culprit, error);
		guard_save(culprit);
	}
}

/* The end of a hold clears its tables' errors, and the sweep those of tables with rows. */
static void
clear_past_errors(List *guards, Int64List blamed)
{
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *guard = lfirst(cell);

		if (guard->kind != GUARD_STATE || guard->last_error == NULL ||
			guard->held_from != NOT_HELD || int64s_contain(blamed, guard->id))
			continue;
		guard = guard_read(guard->id, LATEST);
		guard->last_error = NULL;
		guard_save(guard);
	}
}

/* The caller holds the chain's lock. */
void
release_what_is_free(Chain *chain)
{
	List *loaders = loaders_peek(chain);
	List *guards;
	Int64List blamed = {0};
	ListCell *cell;

	foreach (cell, loaders)
		if (((Loader *) lfirst(cell))->held_from != NOT_HELD)
			try_to_release((Release){chain, NULL, ((Loader *) lfirst(cell))->id}, &blamed);
	guards = guard_list(chain);
	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (guard->loader_id == NO_LOADER && guard->held_from != NOT_HELD)
			try_to_release((Release){chain, guard, NO_LOADER}, &blamed);
	}
	clear_past_errors(guards, blamed);
}
