/*
 * guard_relation.c
 *	  The user's table behind a guard: its columns, its indexes, and its name in SQL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/memo.h"
#include "base/query.h"
#include "base/values.h"
#include "catalog/guard.h"
#include "catalog/guard_relation.h"

/* Scanning a table of this many pages costs about as much as a few index probes. */
#define SMALL_TABLE_PAGES 1024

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
is_flag_type(Oid type)
{
	return type == BOOLOID;
}

/* The chain's rows, less those that are flagged as no headers. */
static char *
row_filter(const Guard *guard)
{
	const char *flag = guard->canonical_column;

	if (flag == NULL)
		return chain_filter(guard);
	(void) guard_column_type(guard, flag, is_flag_type);
	return psprintf("%s AND %s", chain_filter(guard), quote_identifier(flag));
}

/*
 * The guard with a height that a guard's foreign keys lead to. Locks the tables on the way.
 */
static const Guard *
lock_ancestors(const Guard *guard)
{
	while (guard->via_id != NO_GUARD)
	{
		guard = guard_read(guard->via_id, LATEST);
		if (guard->active)
			LockRelationOid(guard->relid, AccessShareLock);
	}
	return guard;
}

static void
join_ancestors(GuardSql *sql, const Guard *guard)
{
	const SqlArg *id = SQL_ARGS(int64_arg(guard->id));

	sql->ancestors =
		guard->is_for_retraction
			? private_string("SELECT reorg_guard.retracted_ancestors_sql($1)", id)
			: private_string("SELECT reorg_guard.ancestors_sql($1)", id);
	sql->chain_filter = private_string("SELECT reorg_guard.ancestor_link_sql($1)", id);
	sql->rows = psprintf("%s, %s", sql->table, sql->ancestors);
}

static void *
find_foreign_members(const void *relid)
{
	List *members = find_all_inheritors(*(const Oid *) relid, NoLock, NULL);
	List *foreign = NIL;
	ListCell *cell;

	foreach (cell, members)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			foreign = lappend_oid(foreign, lfirst_oid(cell));
	return foreign;
}

bool
has_foreign_members(Oid relid)
{
	return memo_ask(find_foreign_members, relid, &relid) != NIL;
}

/* By Citus. */
bool
is_distributed(Oid relid)
{
	return OidIsValid(get_extension_oid("citus", true)) &&
		   private_read_int64("SELECT reorg_guard.is_distributed($1)::int::bigint",
							  SQL_ARGS(oid_arg(relid))) > 0;
}

/* Can its rows be on other servers? */
bool
may_be_remote(Oid relid)
{
	return has_foreign_members(relid) || is_distributed(relid);
}

/* Locks the table, so that what this returns stays true. */
GuardSql
guard_sql(const Guard *guard)
{
	GuardSql sql = {.hash = "NULL::pg_catalog.text", .hash_type = TEXTOID};
	const Guard *root;

	if (!ConditionalLockRelationOid(guard->relid, AccessShareLock))
	{
		Guard *fresh;

		/* Whoever we wait for may be renaming a column. */
		LockRelationOid(guard->relid, AccessShareLock);
		fresh = guard_read(guard->id, guard->chain->snapshot);
		fresh->is_for_retraction = guard->is_for_retraction;
		guard = fresh;
	}

	root = lock_ancestors(guard);
	sql.rows = sql.table = guard_table_name(guard);
	sql.chain_filter = row_filter(guard);
	if (root != guard)
		join_ancestors(&sql, guard);

	sql.height = quote_identifier(guard->height_column);
	sql.height_type = guard_column_type(root, root->height_column, is_height_type);
	if (guard->hash_column != NULL)
	{
		sql.hash = quote_identifier(guard->hash_column);
		sql.hash_type = guard_column_type(root, root->hash_column, is_hash_type);
	}
	return sql;
}

/* The same for a table that is, or was, one of its members; "alone", without its own. */
GuardSql
guard_sql_of_member(const Guard *guard, Oid member, bool alone)
{
	GuardSql sql = guard_sql(guard);

	sql.rows = sql.table = psprintf("%s%s", alone ? "ONLY " : "", qualified_name(member));
	if (sql.ancestors != NULL)
		sql.rows = psprintf("%s, %s", sql.table, sql.ancestors);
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

static bool
has_index_to_probe(const Guard *guard, Relation table)
{
	if (guard->via_id == NO_GUARD)
		return has_height_index(guard, table);
	return private_int64("SELECT reorg_guard.has_via_index($1, $2)::int::bigint",
						 SQL_ARGS(int64_arg(guard->id), oid_arg(RelationGetRelid(table)))) >
		   0;
}

/* Planning any query opens every index, and REINDEX locks those against readers. */
static bool
try_lock_member(Oid relid)
{
	Relation table;
	List *indexes;
	ListCell *cell;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	table = try_table_open(relid, NoLock);
	if (table == NULL)
		return true;
	indexes = RelationGetIndexList(table);
	table_close(table, NoLock);

	/* To keep them would fill the lock table, where there are many partitions. */
	foreach (cell, indexes)
	{
		if (!ConditionalLockRelationOid(lfirst_oid(cell), AccessShareLock))
			return false;
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
	}
	return true;
}

static bool
table_is_cheap_to_probe(const Guard *guard)
{
	List *members = find_all_inheritors(guard->relid, NoLock, NULL);
	int64 pages = 0;
	ListCell *cell;

	foreach (cell, members)
	{
		Relation table;

		if (!try_lock_member(lfirst_oid(cell)))
			return false;
		table = try_table_open(lfirst_oid(cell), NoLock);
		if (table == NULL)
			continue;
		if (table->rd_rel->relkind == RELKIND_RELATION && !has_index_to_probe(guard, table))
			pages += RelationGetNumberOfBlocks(table);
		table_close(table, NoLock);
	}
	return pages <= SMALL_TABLE_PAGES;
}

static bool
try_lock_members(Oid relid)
{
	List *members = find_all_inheritors(relid, NoLock, NULL);
	ListCell *cell;

	foreach (cell, members)
		if (!try_lock_member(lfirst_oid(cell)))
			return false;
	return true;
}

/* Lock all that is needed to read its rows, unless that would wait. */
bool
guard_try_lock(const Guard *guard)
{
	while (!guard->active || try_lock_members(guard->relid))
	{
		if (guard->via_id == NO_GUARD)
			return true;
		guard = guard_read(guard->via_id, LATEST);
	}
	return false;
}

/* Can a few heights be read without waiting, and without a long scan? State has none. */
bool
guard_is_cheap_to_probe(const Guard *guard)
{
	while (guard->active && guard->kind != GUARD_STATE && table_is_cheap_to_probe(guard))
	{
		if (guard->via_id == NO_GUARD)
			return true;
		guard = guard_read(guard->via_id, LATEST);
	}
	return false;
}

SQL_FUNCTION(reorg_guard_has_height_index);

/*
 * reorg_guard.has_height_index(guard_id, member): can the lowest and highest height in this
 * table and its members be had from a btree, here? An empty table needs none.
 */
Datum
reorg_guard_has_height_index(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_read(PG_GETARG_INT64(0), GetActiveSnapshot());
	List *members = find_all_inheritors(PG_GETARG_OID(1), AccessShareLock, NULL);
	bool indexed = !may_be_remote(PG_GETARG_OID(1));
	ListCell *cell;

	foreach (cell, members)
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		if (table->rd_rel->relkind == RELKIND_RELATION &&
			RelationGetNumberOfBlocks(table) > 0)
			indexed &= has_height_index(guard, table);
		table_close(table, NoLock);
	}
	PG_RETURN_BOOL(indexed);
}

SQL_FUNCTION(reorg_guard_chain_filter);

/*
 * reorg_guard.chain_filter(guard_id, with_flag): the condition that picks the chain's rows.
 */
Datum
reorg_guard_chain_filter(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_read(PG_GETARG_INT64(0), GetActiveSnapshot());

	PG_RETURN_TEXT_P(
		cstring_to_text(PG_GETARG_BOOL(1) ? row_filter(guard) : chain_filter(guard)));
}

SQL_FUNCTION(reorg_guard_cheap_to_probe);

/* reorg_guard.cheap_to_probe(guard_id) */
Datum
reorg_guard_cheap_to_probe(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(
		guard_is_cheap_to_probe(guard_read(PG_GETARG_INT64(0), GetActiveSnapshot())));
}

/* Autovacuum's lock conflicts too. A prepared transaction has no process. */
static bool
any_writes_rows(const VirtualTransactionId *holders, int count)
{
	for (int i = 0; i < count; i++)
	{
		PGPROC *process = process_of_virtual_xid(holders[i]);

		if (process == NULL || !(process->statusFlags & PROC_IS_AUTOVACUUM))
			return true;
	}
	return false;
}

/* Is another transaction that has written to this table still open? */
bool
has_other_writers(Oid relid)
{
	List *members = find_all_inheritors(relid, NoLock, NULL);
	int count = 0;
	ListCell *cell;

	foreach (cell, members)
	{
		LOCKTAG tag;
		VirtualTransactionId *holders;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, lfirst_oid(cell));
		holders = GetLockConflicts(&tag, ShareLock, &count);
		if (count > 0 && any_writes_rows(holders, count))
			return true;
		pfree(holders);
	}
	return false;
}

SQL_FUNCTION(reorg_guard_has_other_writers);

/* reorg_guard.has_other_writers(tbl) */
Datum
reorg_guard_has_other_writers(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(has_other_writers(PG_GETARG_OID(0)));
}

SQL_FUNCTION(reorg_guard_try_lock);

/*
 * reorg_guard.try_lock(tbl): lock it and its members for reading, unless that would wait.
 */
Datum
reorg_guard_try_lock(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(try_lock_members(PG_GETARG_OID(0)));
}
