/*
 * guard.c
 *	  A guarded table, as one chain sees it.
 *
 * Guards are made in SQL (schema/guards.sql). Their columns are stored by name,
 * because numbers shift in a restore; an event trigger follows renames.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/query.h"
#include "base/values.h"
#include "catalog/guard.h"
#include "catalog/layout.h"

/* Scanning a table of this many pages costs about as much as a few index probes. */
#define SMALL_TABLE_PAGES 1024

enum
{
	COL_ID,
	COL_CHAIN_ID,
	COL_VERIFIED_HEIGHT,
	COL_RELEASED_HEIGHT,
	COL_PENDING_FROM,
	COL_PENDING_TO,
	COL_UNDO_HEIGHT,
	COL_LOADER_ID,
	COL_TABLE,
	COL_VIEW,
	COL_ACTIVE,
	COL_KIND,
	COL_RESTORE,
	COL_PENDING_BY_HEIGHT,
	COL_HEIGHT_COLUMN,
	COL_HASH_COLUMN,
	COL_CHAIN_COLUMN,
	COL_CHAIN_VALUE,
	COL_PARENT_COLUMN,
	COL_WORK_COLUMN,
	COL_TIME_COLUMN,
	COL_LAST_ERROR
};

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

	guard->id = column_int64(scan, COL_ID);
	guard->chain_id = column_int64(scan, COL_CHAIN_ID);
	guard->verified_height = column_int64(scan, COL_VERIFIED_HEIGHT);
	guard->released_height = column_int64(scan, COL_RELEASED_HEIGHT);
	guard->pending_from = column_int64(scan, COL_PENDING_FROM);
	guard->pending_to = column_int64(scan, COL_PENDING_TO);
	guard->undo_height = column_int64(scan, COL_UNDO_HEIGHT);
	guard->loader_id = column_int64(scan, COL_LOADER_ID);
	guard->relid = column_oid(scan, COL_TABLE);
	guard->view = column_oid(scan, COL_VIEW);
	guard->active = column_bool(scan, COL_ACTIVE);
	guard->kind = DatumGetChar(column_datum(scan, COL_KIND));
	guard->restore = column_bool(scan, COL_RESTORE);
	guard->pending_by_height = column_bool(scan, COL_PENDING_BY_HEIGHT);
	guard->height_column = column_string(scan, COL_HEIGHT_COLUMN);
	guard->hash_column = column_string(scan, COL_HASH_COLUMN);
	guard->chain_column = column_string(scan, COL_CHAIN_COLUMN);
	guard->chain_value = column_string(scan, COL_CHAIN_VALUE);
	guard->parent_column = column_string(scan, COL_PARENT_COLUMN);
	guard->work_column = column_string(scan, COL_WORK_COLUMN);
	guard->time_column = column_string(scan, COL_TIME_COLUMN);
	guard->last_error = column_string(scan, COL_LAST_ERROR);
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

char *
guard_table_name(const Guard *guard)
{
	char *name = get_rel_name(guard->relid);

	if (name == NULL)
		return pstrdup("(dropped)");
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(guard->relid)),
									  name);
}

/* "relid" is the guarded table or one of its partitions. */
AttrNumber
guard_column(const Guard *guard, Oid relid, const char *column)
{
	AttrNumber number = get_attnum(relid, column);

	if (number <= 0)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("column \"%s\" of guarded table %s does not exist", column,
						guard_table_name(guard)),
				 errhint("Call reorg_unguard_table(), then guard the table again.")));
	return number;
}

Oid
guard_column_type(const Guard *guard, const char *column, bool (*is_usable)(Oid type))
{
	Oid type =
		getBaseType(get_atttype(guard->relid, guard_column(guard, guard->relid, column)));

	if (!is_usable(type))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("column \"%s\" of guarded table %s has type %s", column,
							   guard_table_name(guard), format_type_be(type)),
						errhint("Change the type back, or unguard the table.")));
	return type;
}

/* Reading a constant of any other type could run code of the table's owner. */
static bool
is_chain_type(Oid type)
{
	return type_is_enum(type) ||
		   (get_typtype(type) == TYPTYPE_BASE && !type_is_array(type));
}

static char *
chain_filter(const Guard *guard)
{
	char *type;

	if (guard->chain_column == NULL)
		return "true";
	type =
		format_type_extended(guard_column_type(guard, guard->chain_column, is_chain_type),
							 -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
	return psprintf("%s::%s OPERATOR(pg_catalog.=) %s::%s",
					quote_identifier(guard->chain_column), type,
					quote_literal_cstr(guard->chain_value), type);
}

static bool
may_be_remote(Oid relid)
{
	ListCell *cell;
	List *members;

	if (OidIsValid(get_extension_oid("citus", true)))
		return true;
	members = find_all_inheritors(relid, NoLock, NULL);
	foreach (cell, members)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			return true;
	return false;
}

/* Locks the table, so that what this returns stays true. */
GuardSql
guard_sql(const Guard *guard)
{
	GuardSql sql = {.hash = "NULL::pg_catalog.text", .hash_type = TEXTOID};

	if (!ConditionalLockRelationOid(guard->relid, AccessShareLock))
	{
		/* Whoever we wait for may be renaming a column. */
		LockRelationOid(guard->relid, AccessShareLock);
		guard = guard_read(guard->id, guard->chain->snapshot);
	}

	sql.table = guard_table_name(guard);
	sql.height = quote_identifier(guard->height_column);
	sql.height_type = guard_column_type(guard, guard->height_column, is_height_type);
	if (guard->hash_column != NULL)
	{
		sql.hash = quote_identifier(guard->hash_column);
		sql.hash_type = guard_column_type(guard, guard->hash_column, is_hash_type);
	}
	sql.chain_filter = chain_filter(guard);
	sql.remote = may_be_remote(guard->relid);
	return sql;
}

/* Does a btree lead with the height, or with the chain and then the height? */
static bool
has_height_index(const Guard *guard, Relation table)
{
	Oid relid = RelationGetRelid(table);
	AttrNumber height = get_attnum(relid, guard->height_column);
	int chain = guard->chain_column ? get_attnum(relid, guard->chain_column) : -1;
	List *indexes = RelationGetIndexList(table);
	bool found = false;
	ListCell *cell;

	foreach (cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		Form_pg_index form = index->rd_index;
		int first = form->indnkeyatts > 1 && form->indkey.values[0] == chain ? 1 : 0;

		found |= form->indisvalid && form->indkey.values[first] == height &&
				 index->rd_rel->relam != HASH_AM_OID &&
				 heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);
		index_close(index, AccessShareLock);
	}
	return found;
}

/* Can a few heights be read without waiting, and without a long scan? */
bool
guard_is_cheap_to_probe(const Guard *guard)
{
	List *members = find_all_inheritors(guard->relid, NoLock, NULL);
	int64 pages = 0;
	ListCell *cell;

	foreach (cell, members)
	{
		Relation table;

		if (!ConditionalLockRelationOid(lfirst_oid(cell), AccessShareLock))
			return false;
		table = try_table_open(lfirst_oid(cell), NoLock);
		if (table == NULL)
			continue;
		if (table->rd_rel->relkind == RELKIND_RELATION && !has_height_index(guard, table))
			pages += RelationGetNumberOfBlocks(table);
		table_close(table, NoLock);
	}
	return pages <= SMALL_TABLE_PAGES;
}

/* Can one of its rows have no hash? */
bool
guard_may_lack_hash(const Guard *guard)
{
	HeapTuple tuple =
		guard->hash_column ? SearchSysCacheAttName(guard->relid, guard->hash_column) : NULL;
	bool nullable;

	if (!HeapTupleIsValid(tuple))
		return true;
	nullable = !((Form_pg_attribute) GETSTRUCT(tuple))->attnotnull;
	ReleaseSysCache(tuple);
	return nullable;
}

/* In SQL, because the event triggers update the same row without the chain's lock. */
void
guard_save(const Guard *guard)
{
	private_run("UPDATE reorg_guard.guard SET verified_height = $2, pending_from = $3,"
				" pending_to = $4, pending_by_height = $5, last_error = $6, "
				"released_height = $7 WHERE id = $1",
				SQL_ARGS(int64_arg(guard->id), int64_arg(guard->verified_height),
						 int64_arg(guard->pending_from), int64_arg(guard->pending_to),
						 bool_arg(guard->pending_by_height), string_arg(guard->last_error),
						 int64_arg(guard->released_height)),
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
		if (column_oid(&scan, COL_TABLE) == relid)
			layouts_visit(guard_read(column_int64(&scan, COL_ID), LATEST)->id);
	scan_end(&scan);
	UnregisterSnapshot(now);
}

SQL_FUNCTION(reorg_guard_chain_filter);

/* reorg_guard.chain_filter(guard_id): the condition that picks the chain's rows. */
Datum
reorg_guard_chain_filter(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_read(PG_GETARG_INT64(0), GetActiveSnapshot());

	PG_RETURN_TEXT_P(cstring_to_text(chain_filter(guard)));
}

SQL_FUNCTION(reorg_guard_cheap_to_probe);

/* reorg_guard.cheap_to_probe(guard_id) */
Datum
reorg_guard_cheap_to_probe(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(
		guard_is_cheap_to_probe(guard_read(PG_GETARG_INT64(0), GetActiveSnapshot())));
}
