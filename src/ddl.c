/*
 * ddl.c
 *	  What the event triggers in schema/ddl.sql cannot find out in SQL.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/event_trigger.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rel.h"

#include "guard.h"
#include "query.h"

SQL_FUNCTION(reorg_guard_before_rewrite);

/* Only the parse tree tells which columns are converted, and whether with USING. */
Datum
reorg_guard_before_rewrite(PG_FUNCTION_ARGS)
{
	Node *statement;
	ListCell *cell;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by the event trigger manager");
	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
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

SQL_FUNCTION(reorg_guard_require_fresh_snapshot);

/* reorg_guard.require_fresh_snapshot(relid) */
Datum
reorg_guard_require_fresh_snapshot(PG_FUNCTION_ARGS)
{
	if (IsolationUsesXactSnapshot())
		guards_require_fresh(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}
