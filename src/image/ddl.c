/*
 * ddl.c
 *	  What SQL cannot find out about changes to a table, chiefly for schema/guard/ddl.sql.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/query.h"
#include "base/values.h"
#include "catalog/guard.h"

SQL_FUNCTION(reorg_guard_before_rewrite);

/* Only the parse tree tells which columns are converted, and whether with USING. */
Datum
reorg_guard_before_rewrite(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);
	ListCell *cell;

	if (!IsA(statement, AlterTableStmt))
		PG_RETURN_VOID();

	foreach (cell, ((AlterTableStmt *) statement)->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command->subtype == AT_AlterColumnType)
			private_run(
				"SELECT reorg_guard.check_conversion($1, $2)",
				SQL_ARGS(string_arg(command->name),
						 bool_arg(castNode(ColumnDef, command->def)->raw_default != NULL)),
				NULL, NULL);
	}
	PG_RETURN_VOID();
}

static bool
adds_column(const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach (cell, statement->cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_AddColumn)
			return true;
	return false;
}

static void
follow_type_change(Oid type, const char *old_label, const char *new_label)
{
	private_run("SELECT reorg_guard.follow_type_change($1, $2, $3)",
				SQL_ARGS(oid_arg(type), string_arg(old_label), string_arg(new_label)), NULL,
				NULL);
}

SQL_FUNCTION(reorg_guard_after_type_change);

/* Saved values of enums and composites are text, which these commands put out of date. */
Datum
reorg_guard_after_type_change(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);

	if (IsA(statement, AlterEnumStmt))
	{
		AlterEnumStmt *alter = (AlterEnumStmt *) statement;

		if (alter->oldVal != NULL)
			follow_type_change(
				typenameTypeId(NULL, makeTypeNameFromNameList(alter->typeName)),
				alter->oldVal, alter->newVal);
	}
	else if (IsA(statement, AlterTableStmt) && adds_column((AlterTableStmt *) statement))
	{
		Oid relid =
			RangeVarGetRelid(((AlterTableStmt *) statement)->relation, NoLock, true);

		if (OidIsValid(relid))
			follow_type_change(get_rel_type_id(relid), NULL, NULL);
	}
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_await_writers);

/*
 * reorg_guard.await_writers(tbl): ALTER TYPE does not lock the tables that use the
 * type. The invalidation makes this transaction's later writes take a new layout.
 */
Datum
reorg_guard_await_writers(PG_FUNCTION_ARGS)
{
	List *members;
	ListCell *cell;

	LockRelationOid(PG_GETARG_OID(0), ShareLock);
	members = find_all_inheritors(PG_GETARG_OID(0), ShareLock, NULL);
	foreach (cell, members)
		if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(lfirst_oid(cell))))
			CacheInvalidateRelcacheByRelid(lfirst_oid(cell));
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_default_varies);

/* reorg_guard.default_varies(tbl, attnum): would two rows get different values? */
Datum
reorg_guard_default_varies(PG_FUNCTION_ARGS)
{
	Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);
	AttrNumber number = PG_GETARG_INT16(1);
	bool varies = TupleDescAttr(RelationGetDescr(table), number - 1)->attidentity ||
				  contain_volatile_functions(build_column_default(table, number));

	table_close(table, NoLock);
	PG_RETURN_BOOL(varies);
}

SQL_FUNCTION(reorg_guard_present_columns);

/* reorg_guard.present_columns(tbl): pg_attribute shows those of the query's snapshot. */
Datum
reorg_guard_present_columns(PG_FUNCTION_ARGS)
{
	Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);
	ArrayBuildState *names = initArrayResult(NAMEOID, CurrentMemoryContext, false);

	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);

		if (!column->attisdropped)
			accumArrayResult(names, NameGetDatum(&column->attname), false, NAMEOID, NULL);
	}
	table_close(table, NoLock);
	return makeArrayResult(names, CurrentMemoryContext);
}

SQL_FUNCTION(reorg_guard_require_fresh_snapshot);

/* reorg_guard.require_fresh_snapshot(relid) */
Datum
reorg_guard_require_fresh_snapshot(PG_FUNCTION_ARGS)
{
	if (IsolationUsesXactSnapshot())
		guards_require_fresh(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}
