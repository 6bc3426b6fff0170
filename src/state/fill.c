/*
 * fill.c
 *	  What schema/guard/fill.sql needs to fill a column of a state table.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "executor/spi.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"

#include "base/as_owner.h"
#include "base/identity.h"
#include "state/capture.h"

/* No batch has this id, and nothing is stored under it. */
#define UNLOGGED_BATCH INT64CONST(0)

/* We cannot see which tables a user's stable function reads. */
static bool
check_function(Oid function, void *context)
{
	char volatility = func_volatile(function);

	if (volatility == PROVOLATILE_VOLATILE ||
		(volatility == PROVOLATILE_STABLE && function >= FirstNormalObjectId))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("cannot fill a column with function %s", get_func_name(function)),
				 errdetail("Its result may depend on more than the row that it is given."),
				 errhint("Declare it IMMUTABLE if it is. Otherwise store its results in a "
						 "table that is not guarded, and look them up by key.")));
	return false;
}

static bool
check_functions(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, check_functions, context, 0);
	return check_functions_in_node(node, check_function, context) ||
		   expression_tree_walker(node, check_functions, context);
}

SQL_FUNCTION(reorg_guard_fill_sources);

/*
 * reorg_guard.fill_sources(tbl, query): the relations that a query reads, behind views too.
 * It is not run, and is refused if a function in it could read others.
 */
Datum
reorg_guard_fill_sources(PG_FUNCTION_ARGS)
{
	ArrayBuildState *sources = initArrayResult(REGCLASSOID, CurrentMemoryContext, false);
	Identity caller = become_table_owner(PG_GETARG_OID(0));
	List *statements;
	CachedPlanSource *statement;
	ListCell *cell;

	SPI_connect();
	statements = SPI_plan_get_plan_sources(
		SPI_prepare(text_to_cstring(PG_GETARG_TEXT_PP(1)), 0, NULL));
	if (list_length(statements) != 1)
		ereport(ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR), errmsg("the expression holds a statement"),
				 errhint("Pass only what would follow SET column = in an UPDATE.")));
	statement = linitial(statements);
	check_functions((Node *) statement->query_list, NULL);
	foreach (cell, statement->relationOids)
		accumArrayResult(sources, ObjectIdGetDatum(lfirst_oid(cell)), false, REGCLASSOID,
						 NULL);
	SPI_finish();
	resume_identity(caller);
	return makeArrayResult(sources, CurrentMemoryContext);
}

SQL_FUNCTION(reorg_guard_run_unlogged);

/*
 * reorg_guard.run_unlogged(tbl, loader_ids, statement) writes with no undo, and fires no
 * ordinary trigger. It ends these loaders' open batches, which would take the rows that it
 * wrote for their own, and not log them when they next change.
 */
Datum
reorg_guard_run_unlogged(PG_FUNCTION_ARGS)
{
	Int64List loaders = int64s_from_array(PG_GETARG_DATUM(1));
	int guc_level = NewGUCNestLevel();
	uint64 rows;

	capture_flush();
	for (int i = 0; i < loaders.count; i++)
		capture_open_batch(loaders.items[i], UNLOGGED_BATCH, false);
	set_local("session_replication_role", "replica");
	rows = write_as_owner(list_make1_oid(PG_GETARG_OID(0)),
						  text_to_cstring(PG_GETARG_TEXT_PP(2)), NO_SQL_ARGS, NULL, NULL);
	AtEOXact_GUC(false, guc_level);
	for (int i = 0; i < loaders.count; i++)
		capture_open_batch(loaders.items[i], NO_BATCH, false);
	PG_RETURN_INT64((int64) rows);
}

SQL_FUNCTION(reorg_guard_log_saved_rows);

/* reorg_guard.log_saved_rows(guard_id, query) */
Datum
reorg_guard_log_saved_rows(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_read(PG_GETARG_INT64(0), LATEST);
	Identity caller = become_table_owner(guard->relid);

	capture_saved_rows(guard, text_to_cstring(PG_GETARG_TEXT_PP(1)));
	resume_identity(caller);
	PG_RETURN_VOID();
}
