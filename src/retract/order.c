/*
 * order.c
 *	  The order in which foreign keys let a chain's tables be retracted.
 *
 * This reads the catalog, and so waits for no table's lock.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/memo.h"
#include "retract/order.h"

/* The tables that this one or its members refer to. */
static void *
find_references(const void *relid)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	List *members = find_all_inheritors(*(const Oid *) relid, NoLock, NULL);
	List *all = NIL;
	ListCell *cell;

	foreach (cell, members)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_constraint_conrelid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, ConstraintRelidTypidNameIndexId, true, NULL, 1,
								  &key);
		while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		{
			Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(tuple);

			if (form->contype == CONSTRAINT_FOREIGN && !OidIsValid(form->conparentid))
				all = list_append_unique_oid(all, form->confrelid);
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return all;
}

/* The guard of this table, or of one that it is a partition of. NULL if there is none. */
static Guard *
guard_covering(Oid relid, List *guards)
{
	List *ancestors = get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL;
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *guard = lfirst(cell);

		if (guard->relid == relid || list_member_oid(ancestors, guard->relid))
			return guard;
	}
	return NULL;
}

static void
find_parents(Guard *guard, List *guards)
{
	List *reached = memo_ask(find_references, guard->relid, &guard->relid);
	ListCell *cell;

	/* Even if that key was dropped, so that its parent's rows wait for these. */
	foreach (cell, guards)
		if (((Guard *) lfirst(cell))->id == guard->via_id)
			guard->parents = list_make1(lfirst(cell));

	foreach (cell, reached)
	{
		Guard *parent = guard_covering(lfirst_oid(cell), guards);

		if (parent == guard)
			guard->cycle = list_make1(guard);
		else if (parent != NULL)
			guard->parents = list_append_unique_ptr(guard->parents, parent);
	}
}

bool
refers_to(const Guard *child, const Guard *parent)
{
	return list_member_ptr(child->parents, parent);
}

/* State tables are on no cycle: an undo does not check foreign keys row by row. */
static List *
ancestors_of(Guard *guard)
{
	List *reached = list_make1(guard);
	ListCell *cell;

	for (int i = 0; i < list_length(reached) && guard->kind != GUARD_STATE; i++)
		foreach (cell, ((Guard *) list_nth(reached, i))->parents)
			if (((Guard *) lfirst(cell))->kind != GUARD_STATE)
				reached = list_append_unique_ptr(reached, lfirst(cell));
	return reached;
}

static void
find_cycle(Guard *guard)
{
	List *ancestors = ancestors_of(guard);
	List *cycle = NIL;
	ListCell *cell;

	foreach (cell, ancestors)
		if (list_member_ptr(ancestors_of(lfirst(cell)), guard))
			cycle = lappend(cycle, lfirst(cell));
	if (list_length(cycle) > 1)
		guard->cycle = cycle;
}

/* The guards whose rows must go in one statement with this one's, itself included. */
List *
guard_group(Guard *guard)
{
	return guard->cycle != NIL ? guard->cycle : list_make1(guard);
}

/* Does it refer to the parent's group, from outside? */
bool
refers_to_group(const Guard *child, Guard *parent)
{
	ListCell *cell;

	if (child == parent || list_member_ptr(parent->cycle, child))
		return false;
	foreach (cell, child->parents)
		if (lfirst(cell) == parent || list_member_ptr(parent->cycle, lfirst(cell)))
			return true;
	return false;
}

static bool
has_child_among(Guard *guard, List *guards)
{
	ListCell *cell;

	foreach (cell, guards)
		if (refers_to_group(lfirst(cell), guard))
			return true;
	return false;
}

/*
 * State tables go as late as they can, so that what other tables' DELETE triggers
 * write to them is undone with the rest. If nothing is free to go, one is in the way.
 */
static Guard *
next_to_delete(List *left)
{
	Guard *free_state = NULL;
	Guard *any_state = NULL;
	ListCell *cell;

	foreach (cell, left)
	{
		Guard *guard = lfirst(cell);
		bool is_free = !has_child_among(guard, left);

		if (guard->kind != GUARD_STATE && is_free)
			return guard;
		if (guard->kind == GUARD_STATE)
			*(is_free ? &free_state : &any_state) = guard;
	}
	if (any_state == NULL && free_state == NULL)
		elog(ERROR, "could not order the guarded tables");
	return free_state ? free_state : any_state;
}

/* A chain's guards, children before their parents, and those of a cycle side by side. */
List *
guards_in_delete_order(Chain *chain)
{
	List *left = guard_list(chain);
	List *ordered = NIL;
	ListCell *cell;

	foreach (cell, left)
	{
		((Guard *) lfirst(cell))->is_for_retraction = true;
		find_parents(lfirst(cell), left);
	}
	foreach (cell, left)
		find_cycle(lfirst(cell));
	while (left != NIL)
	{
		List *group = guard_group(next_to_delete(left));

		ordered = list_concat(ordered, group);
		foreach (cell, group)
			left = list_delete_ptr(left, lfirst(cell));
	}
	return ordered;
}
