/*
 * plan.c
 *	  Plan how far each loader and table of a chain must go back.
 *
 * Planning locks the loaders and changes nothing, so that a reorg which an undo
 * log cannot reach is refused whole. It reads lineage as it is before the reorg.
 */
#include "postgres.h"

#include "retract/order.h"
#include "retract/plan.h"
#include "state/capture.h"
#include "state/undo.h"
#include "verdict/survey.h"

static Loader *
loader_with_id(const Rewind *rewind, int64 id)
{
	ListCell *cell;

	foreach (cell, rewind->loaders)
		if (((Loader *) lfirst(cell))->id == id)
			return lfirst(cell);
	return NULL;
}

static Rewind *
begin_plan(Chain *chain)
{
	Rewind *rewind = palloc0(sizeof(Rewind));
	List *guards;
	ListCell *cell;

	capture_flush();
	rewind->chain = chain;
	rewind->loaders = loaders_lock_all(chain);
	guards = guards_in_delete_order(chain);
	foreach (cell, guards)
	{
		Target *target = palloc0(sizeof(Target));

		target->guard = lfirst(cell);
		target->loader = loader_with_id(rewind, target->guard->loader_id);
		target->rewind_from = NO_REWIND;
		rewind->targets = lappend(rewind->targets, target);
	}
	return rewind;
}

static bool
is_state_of(const Target *target, const Loader *loader)
{
	return target->loader == loader && target->guard->kind == GUARD_STATE;
}

bool
loader_has_state(const Rewind *rewind, const Loader *loader)
{
	ListCell *cell;

	foreach (cell, rewind->targets)
		if (is_state_of(lfirst(cell), loader))
			return true;
	return false;
}

static bool
wrote_state(const Rewind *rewind, const Loader *loader, const Batch *batch)
{
	ListCell *cell;

	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);

		if (is_state_of(target, loader) &&
			(!batch->logged || undo_has_batch(target->guard, batch->id)))
			return true;
	}
	return false;
}

/* Lower a loader's target. State is undone by whole batches, and so may be others. */
static void
lower_target(Rewind *rewind, Loader *loader, int64 height, bool may_split)
{
	Batch *batch;

	if (height >= loader->target)
		return;
	batch = batch_reaching(loader, height);
	if (batch != NULL && batch->from_height < height &&
		(!may_split || wrote_state(rewind, loader, batch)))
		height = batch->from_height;
	loader->target = height;
}

/* Rows that refer to rewound rows go with them. True if that moved anything. */
static bool
follow_parent(Rewind *rewind, Target *child, const Target *parent, int64 fork_height)
{
	int64 before = child->rewind_from;
	bool was_forced = child->forced;

	child->forced |= parent->forced || parent->rewind_from != NO_REWIND;
	if (parent->rewind_from <= fork_height)
	{
		if (child->loader != NULL)
			lower_target(rewind, child->loader,
						 Max(parent->rewind_from, child->loader->first_height), true);
		else
			child->rewind_from = Min(before, parent->rewind_from);
	}
	if (child->loader != NULL && child->loader->target < child->loader->position)
		child->rewind_from = child->loader->target;
	return child->rewind_from != before || child->forced != was_forced;
}

static bool
spread_to_children(Rewind *rewind, int64 fork_height)
{
	bool moved = false;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, rewind->targets)
	{
		Target *target = lfirst(outer);

		if (target->loader != NULL && target->loader->target < target->loader->position)
		{
			moved |= target->rewind_from != target->loader->target;
			target->rewind_from = target->loader->target;
		}
		foreach (inner, rewind->targets)
			if (refers_to(target->guard, ((Target *) lfirst(inner))->guard))
				moved |= follow_parent(rewind, target, lfirst(inner), fork_height);
	}
	return moved;
}

static Rewind *
finish_plan(Rewind *rewind, int64 fork_height)
{
	ListCell *cell;

	while (spread_to_children(rewind, fork_height))
		;
	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);
		Int64List batches = {0};

		if (target->guard->kind == GUARD_STATE && target->rewind_from != NO_REWIND &&
			(target->rewind_from < target->guard->undo_height ||
			 !capture_is_enabled(target->guard) ||
			 !batches_above_target(target->loader, &batches)))
			rewind->outrun = guard_table_name(target->guard);
	}
	return rewind;
}

/* A loader goes back below its start only if its tables have rows there. */
static int64
first_height_above(const Rewind *rewind, const Loader *loader, const Reorg *reorg)
{
	Heights below_start =
		height_range(reorg->fork_height + 1, Min(loader->first_height - 1, reorg->ceiling));
	bool found = false;
	ListCell *cell;

	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);

		if (target->loader == loader && target->guard->kind != GUARD_STATE)
			found |= has_rows(target->guard, below_start);
	}
	return found ? below_start.from : Max(below_start.from, loader->first_height);
}

Rewind *
rewind_for_reorg(Chain *chain, const Reorg *reorg)
{
	Rewind *rewind = begin_plan(chain);
	int64 fork_height = reorg->fork_height;
	ListCell *cell;

	foreach (cell, rewind->loaders)
	{
		Loader *loader = lfirst(cell);
		Batch *batch = batch_reaching(loader, fork_height + 1);
		int64 first = first_height_above(rewind, loader, reorg);

		/* Without links from its end, a batch's lower rows may be of any branch. */
		if (first <= reorg->ceiling)
			lower_target(rewind, loader, first,
						 batch != NULL && links_join(chain, fork_height, batch->to_height));
	}

	/* Without a hash, a row cannot be told from its replacement later. */
	foreach (cell, rewind->targets)
	{
		Target *target = lfirst(cell);

		target->forced =
			target->guard->kind != GUARD_ROWS || target->guard->hash_column == NULL;
	}
	return finish_plan(rewind, fork_height);
}

Rewind *
rewind_for_repair(Chain *chain, const char *name, int64 height)
{
	Rewind *rewind = begin_plan(chain);
	Loader *loader = loader_in(rewind->loaders, chain, name);

	if (height > loader->position)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("cannot rewind loader \"%s\" forward to %lld", name,
							   (long long) height),
						errhint("Its position is %lld.", (long long) loader->position)));
	lower_target(rewind, loader, height, true);
	return finish_plan(rewind, MAX_HEIGHT);
}

/* Take back the whole batch that wrote a disproved row at this height. */
Rewind *
rewind_for_sweep(Chain *chain, int64 loader_id, int64 height)
{
	Rewind *rewind = begin_plan(chain);

	lower_target(rewind, loader_with_id(rewind, loader_id), height, false);
	return finish_plan(rewind, MAX_HEIGHT);
}

void
rewind_refuse(const Rewind *rewind)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the undo log of state table %s does not reach back that far",
						   rewind->outrun),
					errhint("Call reorg_unguard_table(%s) and try again, then rebuild the "
							"table and guard it anew.",
							quote_literal_cstr(rewind->outrun))));
}
