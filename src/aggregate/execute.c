/*
 * execute.c
 *	  Run an aggregate's statements, over rows that are in no table.
 *
 * SPI would not let us change a query between its rewriting and its planning. Nor would it
 * parse with one search path and run with another, and only users' functions may see
 * theirs.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "aggregate/execute.h"
#include "base/compat.h"
#include "base/identity.h"

/* Of a table's shape. With InvalidOid, of the statement's that fills it. */
EphemeralNamedRelation
rows_create(Oid relid)
{
	EphemeralNamedRelation rows = palloc0(sizeof(EphemeralNamedRelationData));

	rows->md = (EphemeralNamedRelationMetadataData){"reorg_guard_rows", relid, NULL,
													ENR_NAMED_TUPLESTORE};
	rows->reldata = tuplestore_begin_heap(false, false, work_mem);
	return rows;
}

int64
rows_count(EphemeralNamedRelation rows)
{
	return tuplestore_tuple_count(rows->reldata);
}

void
rows_free(EphemeralNamedRelation rows)
{
	tuplestore_end(rows->reldata);
	pfree(rows);
}

typedef struct Substitution
{
	EphemeralNamedRelation rows;
	List *sources;
	QueryEnvironment *environment;
	List *empties;
} Substitution;

static void
read_rows_instead(RangeTblEntry *entry, Substitution *self)
{
	EphemeralNamedRelation rows = self->rows;
	Relation source = table_open(entry->relid, AccessShareLock);

	if (entry->relid != rows->md.reliddesc)
	{
		rows = rows_create(entry->relid);
		rows->md.name = psprintf("reorg_guard_none_%d", list_length(self->empties));
		self->empties = lappend(self->empties, rows);
		register_ENR(self->environment, rows);
	}
	entry->rtekind = RTE_NAMEDTUPLESTORE;
	entry->enrname = rows->md.name;
	entry->enrtuples = rows->md.enrtuples;
	entry->inh = false;
	entry->relkind = '\0';
	entry->rellockmode = NoLock;
	needs_no_permission(entry);
	for (int i = 0; i < RelationGetNumberOfAttributes(source); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(source), i);

		entry->coltypes = lappend_oid(entry->coltypes, column->atttypid);
		entry->coltypmods = lappend_int(entry->coltypmods, column->atttypmod);
		entry->colcollations = lappend_oid(entry->colcollations, column->attcollation);
	}
	table_close(source, NoLock);
}

/* NOLINTBEGIN(misc-no-recursion): it checks the depth of the stack */
static void
substitute(Query *query, Substitution *self)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, query->cteList)
		substitute(castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery), self);
	foreach (cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_SUBQUERY)
			substitute(entry->subquery, self);
		else if (entry->rtekind == RTE_RELATION &&
				 list_member_oid(self->sources, entry->relid))
			read_rows_instead(entry, self);
	}
}
/* NOLINTEND(misc-no-recursion) */

static Query *
parse(const Execution *execution, QueryEnvironment *environment)
{
	Oid types[] = {INT8OID, INT8OID};
	int level = NewGUCNestLevel();
	Query *query;
	List *rewritten;

	set_local("search_path", "pg_catalog, pg_temp");
	query = analyze_statement(linitial(pg_parse_query(execution->sql)), execution->sql,
							  types, lengthof(types), environment);
	AtEOXact_GUC(true, level);
	rewritten = QueryRewrite(query);
	if (list_length(rewritten) != 1)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("an aggregate's table cannot have rules")));
	return linitial(rewritten);
}

/* As the current user. The caller frees the rows that it returns, if only none. */
EphemeralNamedRelation
run_statement(Execution execution)
{
	Substitution substitution = {execution.rows, execution.sources, create_queryEnv()};
	ParamListInfo params = makeParamList(lengthof(execution.arguments));
	EphemeralNamedRelation result =
		execution.result ? execution.result : rows_create(InvalidOid);
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);
	QueryDesc *running;
	Query *query;
	ListCell *cell;

	for (int i = 0; i < params->numParams; i++)
		params->params[i] = (ParamExternData){Int64GetDatum(execution.arguments[i]), false,
											  PARAM_FLAG_CONST, INT8OID};
	if (execution.rows != NULL)
	{
		execution.rows->md.enrtuples = (double) rows_count(execution.rows);
		register_ENR(substitution.environment, execution.rows);
	}
	CommandCounterIncrement();
	query = parse(&execution, substitution.environment);
	if (execution.rows != NULL && OidIsValid(execution.rows->md.reliddesc))
		substitute(query, &substitution);
	PushCopiedSnapshot(execution.reads_latest ? GetLatestSnapshot()
											  : GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();

	SetTuplestoreDestReceiverParams(receiver, result->reldata, CurrentMemoryContext, false,
									NULL, NULL);
	running =
		CreateQueryDesc(pg_plan_query(query, execution.sql, CURSOR_OPT_PARALLEL_OK, params),
						execution.sql, GetActiveSnapshot(), InvalidSnapshot, receiver,
						params, substitution.environment, 0);
	ExecutorStart(running, 0);
	result->md.tupdesc = CreateTupleDescCopy(running->tupDesc);
	run_executor(running);
	ExecutorFinish(running);
	ExecutorEnd(running);
	FreeQueryDesc(running);
	PopActiveSnapshot();
	CommandCounterIncrement();
	foreach (cell, substitution.empties)
		rows_free(lfirst(cell));
	return result;
}
