/*
 * order.c
 *	  The order in which foreign keys let a chain's tables be retracted.
 *
 * This reads the catalog, and so waits for no table's lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "retract/order.h"

/* The tables that this one or its partitions have foreign keys to. */
static List *
referenced_tables(Relation catalog, Oid relid, bool only_cascades)
{
	List *members = find_all_inheritors(relid, NoLock, NULL);
	List *referenced = NIL;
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

			if (form->contype == CONSTRAINT_FOREIGN && !OidIsValid(form->conparentid) &&
				(!only_cascades || form->confdeltype == FKCONSTR_ACTION_CASCADE))
				referenced = list_append_unique_oid(referenced, form->confrelid);
		}
		systable_endscan(scan);
	}
	return referenced;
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

/* A cascade reaches a table through any that are not guarded, so look past those. */
void
find_parents(Guard *guard, List *guards)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	List *reached = referenced_tables(catalog, guard->relid, false);
	int direct = list_length(reached);

	for (int i = 0; i < list_length(reached); i++)
	{
		Oid relid = list_nth_oid(reached, i);
		Guard *parent = guard_covering(relid, guards);

		if (parent == NULL)
			reached =
				list_concat_unique_oid(reached, referenced_tables(catalog, relid, true));
		else if (parent == guard)
			guard->refers_to_itself = true;
		else
			guard->parents = list_append_unique_ptr(guard->parents, parent);
		if (i == direct - 1)
			guard->direct_parents = list_copy(guard->parents);
	}
	table_close(catalog, AccessShareLock);
}

bool
refers_to(const Guard *child, const Guard *parent)
{
	return list_member_ptr(child->parents, parent);
}

static bool
has_child_among(const Guard *guard, List *guards, bool even_far)
{
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *child = lfirst(cell);

		if (list_member_ptr(even_far ? child->parents : child->direct_parents, guard))
			return true;
	}
	return false;
}

/*
 * State tables go as late as they can, so that what other tables' DELETE
 * triggers write to them is undone with the rest. They also break a cycle of
 * foreign keys, since an undo does not check them row by row. NULL if there
 * is only a cycle left.
 */
static Guard *
next_to_delete(List *left, bool even_far)
{
	Guard *free_state = NULL;
	Guard *any_state = NULL;
	ListCell *cell;

	foreach (cell, left)
	{
		Guard *guard = lfirst(cell);
		bool is_free = !has_child_among(guard, left, even_far);

		if (guard->kind != GUARD_STATE && is_free)
			return guard;
		if (guard->kind == GUARD_STATE)
			*(is_free ? &free_state : &any_state) = guard;
	}
	return free_state || even_far ? free_state : any_state;
}

/* A chain's guards, children before their parents. */
List *
guards_in_delete_order(Chain *chain)
{
	List *left = guard_list(chain);
	List *ordered = NIL;
	ListCell *cell;

	if (list_length(left) < 2)
		return left;
	foreach (cell, left)
		find_parents(lfirst(cell), left);
	while (left != NIL)
	{
		Guard *next = next_to_delete(left, true);

		if (next == NULL)
			next = next_to_delete(left, false);
		ordered = lappend(ordered, next ? next : linitial(left));
		left = list_delete_ptr(left, llast(ordered));
	}
	return ordered;
}
