/*
 * guard.c
 *	  A guarded table, as one chain sees it.
 *
 * Guards are made in SQL (schema/guard/guards.sql). Their columns are stored by name,
 * because numbers shift in a restore; an event trigger follows renames.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/query.h"
#include "catalog/guard.h"
#include "catalog/layout.h"

/* Of each column that is read. Views read a guard before an update has moved any. */
/* clang-format off */
#define GUARD_COLUMNS(X) \
	X(id) X(chain_id) X(verified_height) X(released_height) X(undo_height) X(loader_id) X(tbl) \
	X(view) X(active) X(kind) X(restore) X(height_column) X(hash_column) X(chain_column) \
	X(chain_value) X(parent_column) X(work_column) X(time_column) X(last_error) X(suspect_span) \
	X(canonical_column) X(via_id) X(doubted) X(held_from)
/* clang-format on */

#define DECLARE_PLACE(name) int name;
#define FIND_PLACE(name) places.name = column_named(scan, #name);

typedef struct Places
{
	GUARD_COLUMNS(DECLARE_PLACE)
} Places;

/* Columns are only ever added to a table; to lose one, it is made anew. */
static const Places *
places_in(const StoreScan *scan)
{
	static Places places;
	static Oid table = InvalidOid;
	static int width = 0;

	if (unlikely(table != RelationGetRelid(scan->table) ||
				 width != RelationGetNumberOfAttributes(scan->table)))
	{
		GUARD_COLUMNS(FIND_PLACE)
		table = RelationGetRelid(scan->table);
		width = RelationGetNumberOfAttributes(scan->table);
	}
	return &places;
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
	const Places *at = places_in(scan);
	Guard *guard = palloc0(sizeof(Guard));

	guard->id = column_int64(scan, at->id);
	guard->chain_id = column_int64(scan, at->chain_id);
	guard->verified_height = column_int64(scan, at->verified_height);
	guard->released_height = column_int64(scan, at->released_height);
	guard->undo_height = column_int64(scan, at->undo_height);
	guard->loader_id = column_int64(scan, at->loader_id);
	guard->relid = column_oid(scan, at->tbl);
	guard->older_view = column_oid(scan, at->view);
	guard->active = column_bool(scan, at->active);
	guard->kind = DatumGetChar(column_datum(scan, at->kind));
	guard->restore = column_bool(scan, at->restore);
	guard->height_column = column_string(scan, at->height_column);
	guard->hash_column = column_string(scan, at->hash_column);
	guard->chain_column = column_string(scan, at->chain_column);
	guard->chain_value = column_string(scan, at->chain_value);
	guard->parent_column = column_string(scan, at->parent_column);
	guard->work_column = column_string(scan, at->work_column);
	guard->time_column = column_string(scan, at->time_column);
	guard->last_error = column_string(scan, at->last_error);
	guard->suspect_span = column_is_null(scan, at->suspect_span)
							  ? MAX_HEIGHT
							  : column_int64(scan, at->suspect_span);
	guard->canonical_column = column_string(scan, at->canonical_column);
	guard->via_id = column_int64(scan, at->via_id);
	guard->is_doubted = !column_is_null(scan, at->doubted);
	guard->held_from =
		column_is_null(scan, at->held_from) ? NOT_HELD : column_int64(scan, at->held_from);
	return guard;
}

/* A guard without its chain, or NULL. */
Guard *
guard_find(int64 id, Snapshot snapshot)
{
	StoreScan scan;
	Guard *guard = NULL;

	scan_begin(&scan, GUARD_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, id);
	if (scan_next(&scan, ForwardScanDirection))
		guard = guard_from_row(&scan);
	scan_end(&scan);
	return guard;
}

Guard *
guard_read(int64 id, Snapshot snapshot)
{
	Guard *guard = guard_find(id, snapshot);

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

/* The tables that this one is a partition or a child of. */
List *
parents_of(Oid relid)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	List *parents = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		parents = lappend_oid(parents, ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return parents;
}

/* Is this its table, or a member of that? */
bool
guard_covers(const Guard *guard, Oid relid)
{
	List *containers = list_make1_oid(relid);

	for (int i = 0; i < list_length(containers); i++)
	{
		if (list_nth_oid(containers, i) == guard->relid)
			return true;
		containers = list_concat(containers, parents_of(list_nth_oid(containers, i)));
	}
	return false;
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

	if (guard == NULL || guard->kind != kind || !guard_covers(guard, relid))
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

		/* It follows its sources, whatever is done to them. */
		if (!guard_is_aggregate(guard))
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
	private_run("UPDATE reorg_guard.guard"
				" SET verified_height = $2, released_height = $3, last_error = $4,"
				" error_code = CASE WHEN $4 = last_error THEN error_code WHEN $4 IS NOT "
				"NULL THEN $5 END"
				" WHERE id = $1",
				SQL_ARGS(int64_arg(guard->id), int64_arg(guard->verified_height),
						 int64_arg(guard->released_height), string_arg(guard->last_error),
						 string_arg(unpack_sql_state(guard->error_code))),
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
			private_run("SELECT reorg_guard.unverify($1, $2)",
						SQL_ARGS(int64_arg(guard->id), int64_arg(height)), NULL, NULL);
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
		if (column_oid(&scan, places_in(&scan)->tbl) == relid)
			layouts_visit(
				guard_read(column_int64(&scan, places_in(&scan)->id), LATEST)->id);
	scan_end(&scan);
	UnregisterSnapshot(now);
}

/* InvalidOid if it was dropped. Like the catalogs, this goes by no old snapshot. */
Oid
guard_view(const Guard *guard)
{
	Oid view = guard->older_view;
	StoreScan scan;

	if (!store_exists(GUARD_VIEW_BY_GUARD))
		return view;
	scan_begin(&scan, GUARD_VIEW_BY_GUARD, SnapshotSelf);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
	if (scan_next(&scan, ForwardScanDirection))
		view = column_oid(&scan, column_named(&scan, "view"));
	scan_end(&scan);
	return view;
}
