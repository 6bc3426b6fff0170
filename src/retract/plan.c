/*
 * plan.c
 *	  Plan how far each loader and table of a chain must go back.
 *
 * Planning locks the loaders and changes nothing, so that a reorg which an undo
 * log cannot reach is refused whole. It reads lineage as it is before the reorg.
 */
#include "postgres.h"

#include "base/patience.h"
#include "catalog/guard_relation.h"
#include "catalog/loader_lock.h"
#include "catalog/triggers.h"
#include "catalog/write.h"
#include "retract/order.h"
#include "retract/plan.h"
#include "state/capture.h"
#include "state/undo.h"
#include "verdict/survey.h"

typedef struct Ties
{
	RetractionPlan *plan;
	bool moved;
} Ties;

static Loader *
loader_with_id(const RetractionPlan *plan, int64 id)
{
	ListCell *cell;

	foreach (cell, plan->loaders)
		if (((Loader *) lfirst(cell))->id == id)
			return lfirst(cell);
	return NULL;
}

static RetractionPlan *
begin_plan(Chain *chain, bool may_queue)
{
	RetractionPlan *plan = palloc0(sizeof(RetractionPlan));
	ListCell *cell;

	Assert(chain->held != NULL);
	capture_flush();
	plan->chain = chain;
	plan->loaders = loaders_lock_all(chain, may_queue);
	foreach (cell, plan->loaders)
		if (((Loader *) lfirst(cell))->is_busy)
			((Loader *) lfirst(cell))->target = MAX_HEIGHT;

	/* A retraction must know its tables' holes, and is not to pay for anything more. */
	if (chain_has_removals(chain->id, LATEST))
		private_run("SELECT reorg_guard.fold_writes($1)", SQL_ARGS(int64_arg(chain->id)),
					NULL, NULL);
	plan->guards = guards_in_delete_order(chain);
	foreach (cell, plan->guards)
	{
		Target *target = palloc0(sizeof(Target));

		target->guard = lfirst(cell);
		target->loader = loader_with_id(plan, target->guard->loader_id);
		target->rewind_from = NO_REWIND;
		target->rewind_to = target->highest = NO_HEIGHT;
		plan->targets = lappend(plan->targets, target);
	}
	return plan;
}

static bool
is_state_of(const Target *target, const Loader *loader)
{
	return target->loader == loader && target->guard->kind == GUARD_STATE;
}

bool
loader_has_state(const RetractionPlan *plan, const Loader *loader)
{
	ListCell *cell;

	foreach (cell, plan->targets)
		if (is_state_of(lfirst(cell), loader))
			return true;
	return false;
}

static bool
wrote_state(List *guards, const Loader *loader, const Batch *batch)
{
	ListCell *cell;

	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (guard->loader_id == loader->id && guard->kind == GUARD_STATE &&
			(!batch->logged || undo_has_batch(guard, batch->id)))
			return true;
	}
	return false;
}

/*
 * Where a rewind to this height ends. State is undone by whole batches, and so may be
 * others.
 */
static int64
rewound_to(List *guards, const Loader *loader, int64 height, bool may_split)
{
	const Batch *batch = batch_reaching(loader, height);

	if (batch != NULL && batch->from_height < height && !batch->is_empty &&
		(!may_split || wrote_state(guards, loader, batch)))
		return batch->from_height;
	return height;
}

static void
lower_target(RetractionPlan *plan, Loader *loader, int64 height, bool may_split)
{
	if (height < loader->target)
		loader->target =
			rewound_to(plan->guards, loader, Min(height, loader->held_from), may_split);
}

/* A batch that was open when its loader was held may take the release further down. */
int64
height_after_release(Chain *chain, const Loader *loader)
{
	if (loader->position <= loader->held_from)
		return loader->position;
	return rewound_to(guard_list(chain), loader, loader->held_from, true);
}

/* An owned table goes back as far as its loader. True if that moved it. */
static bool
follow_loader(Target *target)
{
	const Loader *loader = target->loader;

	if (loader == NULL || !goes_back(loader) || target->rewind_from == loader->target)
		return false;
	target->rewind_from = loader->target;
	target->rewind_to = MAX_HEIGHT;
	return true;
}

/* Rows that refer to rewound rows go with them. True if that moved anything. */
static bool
follow_parent(RetractionPlan *plan, Target *child, const Target *parent, int64 fork_height)
{
	int64 before = child->rewind_from;
	int64 was_to = child->rewind_to;
	bool was_forced = child->forced;

	child->forced |= parent->forced || parent->rewind_from != NO_REWIND;
	if (parent->rewind_from <= fork_height)
	{
		if (child->loader != NULL)
			lower_target(plan, child->loader,
						 Max(parent->rewind_from, child->loader->first_height), true);
		else
		{
			child->rewind_from = Min(before, parent->rewind_from);
			child->rewind_to = Max(was_to, parent->rewind_to);
		}
	}
	follow_loader(child);
	return child->rewind_from != before || child->rewind_to != was_to ||
		   child->forced != was_forced;
}

static bool
spread_to_children(RetractionPlan *plan, int64 fork_height)
{
	bool moved = false;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, plan->targets)
	{
		Target *target = lfirst(outer);

		moved |= follow_loader(target);
		foreach (inner, plan->targets)
			if (refers_to(target->guard, ((Target *) lfirst(inner))->guard))
				moved |= follow_parent(plan, target, lfirst(inner), fork_height);
	}
	return moved;
}

static void
take_tie(TupleTableSlot *row, void *arg)
{
	Ties *ties = arg;
	Loader *leader = loader_with_id(ties->plan, DatumGetInt64(row->tts_values[0]));
	Loader *follower = loader_with_id(ties->plan, DatumGetInt64(row->tts_values[1]));

	if (leader != NULL && follower != NULL && goes_back(leader))
	{
		int64 before = follower->target;

		lower_target(ties->plan, follower, Max(leader->target, follower->first_height),
					 true);
		ties->moved |= follower->target != before;
	}
}

/* Some loaders of event tables go back with others. True if that moved any. */
static bool
spread_to_followers(RetractionPlan *plan, bool in_reorg)
{
	Ties ties = {plan, false};
	int event_loaders = 0;
	ListCell *cell;

	foreach (cell, plan->loaders)
		event_loaders += ((Loader *) lfirst(cell))->loads_events;
	if (event_loaders > 1)
		private_run("SELECT * FROM reorg_guard.loader_ties($1, $2)",
					SQL_ARGS(int64_arg(plan->chain->id), bool_arg(in_reorg)), take_tie,
					&ties);
	return ties.moved;
}

static RetractionPlan *
finish_plan(RetractionPlan *plan, int64 fork_height)
{
	ListCell *cell;

	while (spread_to_children(plan, fork_height) ||
		   spread_to_followers(plan, fork_height != MAX_HEIGHT))
		;
	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);
		Int64List batches = {0};

		if (target->guard->kind == GUARD_STATE && target->rewind_from != NO_REWIND &&
			(target->rewind_from < target->guard->undo_height ||
			 !guard_captures_changes(target->guard) ||
			 !batches_above_target(target->loader, &batches)))
			plan->outrun = guard_table_name(target->guard);
	}
	return plan;
}

static bool
may_have_rows(const Guard *guard, Heights heights)
{
	if (heights.from <= heights.to && is_impatient() &&
		(may_be_remote(guard->relid) || !guard_try_lock(guard)))
		return true;
	return has_rows(guard, heights);
}

/* A loader goes back below its start only if its tables have rows there. */
static int64
first_height_above(const RetractionPlan *plan, const Loader *loader, const Reorg *reorg)
{
	Heights below_start =
		height_range(reorg->fork_height + 1, Min(loader->first_height - 1, reorg->ceiling));
	bool found = false;
	ListCell *cell;

	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		if (target->loader == loader && target->guard->kind != GUARD_STATE)
			found |= may_have_rows(target->guard, below_start);
	}
	return found ? below_start.from : Max(below_start.from, loader->first_height);
}

RetractionPlan *
plan_reorg(Chain *chain, const Reorg *reorg)
{
	RetractionPlan *plan = begin_plan(chain, true);
	int64 fork_height = reorg->fork_height;
	ListCell *cell;

	foreach (cell, plan->loaders)
	{
		Loader *loader = lfirst(cell);
		Batch *batch = batch_reaching(loader, fork_height + 1);
		int64 first = first_height_above(plan, loader, reorg);

		/* Without links from its end, a batch's lower rows may be of any branch. */
		if (loader->is_busy && !links_join(chain, fork_height, reorg->old_height))
			first = Min(first, loader->position);
		if (first <= reorg->ceiling)
			lower_target(plan, loader, first,
						 batch != NULL && links_join(chain, fork_height, batch->to_height));
	}

	/* An owned table's children are forced only if its loader does go back. */
	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		target->forced = table_cannot_wait(target->guard->kind == GUARD_ROWS, false,
										   target->guard->hash_column != NULL);
	}
	return finish_plan(plan, fork_height);
}

RetractionPlan *
plan_repair(Chain *chain, const char *name, int64 height)
{
	RetractionPlan *plan = begin_plan(chain, true);
	Loader *loader = loader_in(plan->loaders, chain, name);

	if (height > resume_height(loader))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("cannot rewind loader \"%s\" forward to %lld", name,
						(long long) height),
				 errhint("Its position is %lld.", (long long) resume_height(loader))));
	lower_target(plan, loader, height, true);
	return finish_plan(plan, MAX_HEIGHT);
}

/* Empty a range of heights in these tables, which have no loader. */
RetractionPlan *
plan_clearing(Chain *chain, Int64List guard_ids, int64 from, int64 to)
{
	RetractionPlan *plan = begin_plan(chain, true);
	ListCell *cell;

	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		if (!int64s_contain(guard_ids, target->guard->id))
			continue;
		target->rewind_from = from;
		target->rewind_to = to;
	}
	return finish_plan(plan, MAX_HEIGHT);
}

/* Take back the whole batch that wrote a disproved row at this height. */
RetractionPlan *
plan_sweep(Chain *chain, int64 loader_id, int64 height)
{
	RetractionPlan *plan = begin_plan(chain, true);

	lower_target(plan, loader_with_id(plan, loader_id), height, false);
	return finish_plan(plan, MAX_HEIGHT);
}

/* Do what reorgs have left undone: for a held loader, or else for this held table. */
RetractionPlan *
plan_release(Chain *chain, const Guard *guard, int64 loader_id)
{
	RetractionPlan *plan = begin_plan(chain, false);
	Loader *loader = loader_with_id(plan, loader_id);
	ListCell *cell;

	if (loader != NULL)
		lower_target(plan, loader, loader->held_from, true);
	foreach (cell, plan->targets)
	{
		Target *target = lfirst(cell);

		if (loader == NULL && target->guard->id == guard->id)
		{
			target->rewind_from = target->guard->held_from;
			target->rewind_to = MAX_HEIGHT;
		}
	}
	return finish_plan(plan, MAX_HEIGHT);
}

void
plan_refuse(const RetractionPlan *plan)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the undo log of state table %s does not reach back that far",
						   plan->outrun),
					errhint("Call reorg_unguard_table(%s) and try again, then rebuild the "
							"table and guard it anew.",
							quote_literal_cstr(plan->outrun))));
}
