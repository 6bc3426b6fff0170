/*
 * guard.c
 *	  A guarded table, as one chain sees it.
 *
 * Guards are made in SQL (schema/guard/guards.sql). Their columns are stored by name,
 * because numbers shift in a restore; an event trigger follows renames.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/query.h"
#include "base/version.h"
#include "catalog/guard.h"
#include "catalog/layout.h"

enum
{
	COL_ID,
	COL_CHAIN_ID,
	COL_VERIFIED_HEIGHT,
	COL_RELEASED_HEIGHT,
	COL_UNDO_HEIGHT,
	COL_LOADER_ID,
	COL_TABLE,
	COL_VIEW,
	COL_ACTIVE,
	COL_KIND,
	COL_RESTORE,
	COL_HEIGHT_COLUMN,
	COL_HASH_COLUMN,
	COL_CHAIN_COLUMN,
	COL_CHAIN_VALUE,
	COL_PARENT_COLUMN,
	COL_WORK_COLUMN,
	COL_TIME_COLUMN,
	COL_LAST_ERROR,
	COL_VIEW_NAME,
	COL_UNDO_BLOCKS,
	COL_UNDO_BATCH,
	COL_SUSPECT_SPAN,
	COL_CANONICAL_COLUMN,
	COL_VIA_ID,
	COL_VIA_COLUMN,
	COL_DOUBTED
};

/* 1.0 had two more columns before undo_height, and a third before height_column. */
static int
place(int column)
{
	if (likely(!schema_is_1_0()))
		return column;
	return column + (column >= COL_HEIGHT_COLUMN ? 3 : column >= COL_UNDO_HEIGHT ? 2 : 0);
}

static Oid
column_oid(const StoreScan *scan, int column)
{
	return column_is_null(scan, column) ? InvalidOid
										: DatumGetObjectId(column_datum(scan, column));
}

static Guard *
guard_from_row(const StoreScan *scan)
{
	Guard *guard = palloc0(sizeof(Guard));

	guard->id = column_int64(scan, place(COL_ID));
	guard->chain_id = column_int64(scan, place(COL_CHAIN_ID));
	guard->verified_height = column_int64(scan, place(COL_VERIFIED_HEIGHT));
	guard->released_height = column_int64(scan, place(COL_RELEASED_HEIGHT));
	guard->undo_height = column_int64(scan, place(COL_UNDO_HEIGHT));
	guard->loader_id = column_int64(scan, place(COL_LOADER_ID));
	guard->relid = column_oid(scan, place(COL_TABLE));
	guard->view = column_oid(scan, place(COL_VIEW));
	guard->active = column_bool(scan, place(COL_ACTIVE));
	guard->kind = DatumGetChar(column_datum(scan, place(COL_KIND)));
	guard->restore = column_bool(scan, place(COL_RESTORE));
	guard->height_column = column_string(scan, place(COL_HEIGHT_COLUMN));
	guard->hash_column = column_string(scan, place(COL_HASH_COLUMN));
	guard->chain_column = column_string(scan, place(COL_CHAIN_COLUMN));
	guard->chain_value = column_string(scan, place(COL_CHAIN_VALUE));
	guard->parent_column = column_string(scan, place(COL_PARENT_COLUMN));
	guard->work_column = column_string(scan, place(COL_WORK_COLUMN));
	guard->time_column = column_string(scan, place(COL_TIME_COLUMN));
	guard->last_error = column_string(scan, place(COL_LAST_ERROR));
	guard->suspect_span = MAX_HEIGHT;
	guard->via_id = NO_GUARD;
	if (likely(!schema_is_1_0()))
	{
		guard->suspect_span = column_int64(scan, COL_SUSPECT_SPAN);
		guard->canonical_column = column_string(scan, COL_CANONICAL_COLUMN);
		guard->via_id = column_int64(scan, COL_VIA_ID);
		guard->is_doubted = !column_is_null(scan, COL_DOUBTED);
	}
	return guard;
}

/* A guard without its chain. */
Guard *
guard_read(int64 id, Snapshot snapshot)
{
	StoreScan scan;
	Guard *guard = NULL;

	scan_begin(&scan, GUARD_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, id);
	if (scan_next(&scan, ForwardScanDirection))
		guard = guard_from_row(&scan);
	scan_end(&scan);

	if (guard == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("guard %lld does not exist in this snapshot", (long long) id),
			 errhint(
				 "Start a new transaction. After a partial restore, guard the table again; "
				 "after distributing it with Citus, call reorg_refresh_view().")));
	return guard;
}

Chain *
guard_load_chain(Guard *guard, Snapshot snapshot)
{
	guard->chain = guard->active ? chain_by_id(guard->chain_id, snapshot) : NULL;
	if (guard->chain == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("table %s is no longer guarded", guard_table_name(guard)),
						errhint("Guard it again with reorg_guard_table().")));
	return guard->chain;
}

Guard *
guard_by_id(int64 id, Snapshot snapshot)
{
	Guard *guard = guard_read(id, snapshot);

	guard_load_chain(guard, snapshot);
	return guard;
}

/* Anyone may name our trigger functions, so check that this one is where we put it. */
Guard *
guard_of_trigger(const TriggerData *trigger, GuardKind kind)
{
	Oid relid = RelationGetRelid(trigger->tg_relation);
	const Trigger *definition = trigger->tg_trigger;
	Guard *guard =
		definition->tgnargs == 1
			? guard_by_id(strtoll(definition->tgargs[0], NULL, 10), GetActiveSnapshot())
			: NULL;

	if (guard == NULL || guard->kind != kind ||
		(guard->relid != relid &&
		 !list_member_oid(get_partition_ancestors(relid), guard->relid)))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("trigger \"%s\" on \"%s\" was not made by reorg_guard",
							   definition->tgname, get_rel_name(relid)),
						errhint("Drop the trigger.")));
	return guard;
}

List *
guard_list(Chain *chain)
{
	StoreScan scan;
	List *guards = NIL;

	scan_begin(&scan, GUARD_BY_CHAIN, chain->snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, chain->id);
	while (scan_next(&scan, ForwardScanDirection))
	{
		Guard *guard = guard_from_row(&scan);

		guard->chain = chain;
		guards = lappend(guards, guard);
	}
	scan_end(&scan);
	return guards;
}

Guard *
guard_among(List *guards, int64 id)
{
	ListCell *cell;

	foreach (cell, guards)
		if (((Guard *) lfirst(cell))->id == id)
			return lfirst(cell);
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("the table was unguarded while this statement waited"),
					errhint("Retry the transaction.")));
}

char *
guard_table_name(const Guard *guard)
{
	return qualified_name(guard->relid);
}

/* In SQL, because the event triggers update the same row without the chain's lock. */
void
guard_save(const Guard *guard)
{
	private_run(
		"UPDATE reorg_guard.guard"
		" SET verified_height = $2, released_height = $3, last_error = $4 WHERE id = $1",
		SQL_ARGS(int64_arg(guard->id), int64_arg(guard->verified_height),
				 int64_arg(guard->released_height), string_arg(guard->last_error)),
		NULL, NULL);
}

/* Lineage has changed above this height, so the sweep must look there again. */
void
guards_unverify(List *guards, int64 height)
{
	ListCell *cell;

	foreach (cell, guards)
	{
		Guard *guard = lfirst(cell);

		if (guard->verified_height > height)
		{
			guard->verified_height = height;
			guard_save(guard);
		}
	}
}

/* Fail with 40001 if a table has a guard or a layout that our snapshot would miss. */
void
guards_require_fresh(Oid relid)
{
	Snapshot now = RegisterSnapshot(GetLatestSnapshot());
	StoreScan scan;

	scan_begin(&scan, GUARD_BY_ID, now);
	while (scan_next(&scan, ForwardScanDirection))
		if (column_oid(&scan, place(COL_TABLE)) == relid)
			layouts_visit(guard_read(column_int64(&scan, place(COL_ID)), LATEST)->id);
	scan_end(&scan);
	UnregisterSnapshot(now);
}
