/*
 * strays.c
 *	  Writes that a change to a state table sets off, and that no undo would take back.
 *
 * An undo fires no trigger and no foreign key. So these may change other state tables, and
 * add rows that a reorg retracts, and nothing else. We keep a stack of the statements that
 * are writing. One that ends within a trigger tells the statement below it what it wrote,
 * and that one is judged at its own end, if it has changed a state table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/query.h"
#include "catalog/guard.h"
#include "state/strays.h"

typedef struct Writer
{
	const void *statement;
	int trigger_depth;
	int nest_level;
	int64 guard_id; /* of a state table that it has changed, or NO_GUARD */
	Oid stray;		/* a table that its triggers have written, or InvalidOid */
} Writer;

/* In TopTransactionContext, innermost last. */
static List *writers = NIL;

static ExecutorStart_hook_type next_executor_start = NULL;
static ExecutorFinish_hook_type next_executor_finish = NULL;
static ProcessUtility_hook_type next_process_utility = NULL;

static void
begin_writer(const void *statement)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Writer *writer = palloc(sizeof(Writer));

	*writer = (Writer){statement, trigger_depth(), GetCurrentTransactionNestLevel(),
					   NO_GUARD, InvalidOid};
	writers = lappend(writers, writer);
	MemoryContextSwitchTo(caller);
}

static Writer
pop_writer(void)
{
	Writer writer = *(Writer *) llast(writers);

	pfree(llast(writers));
	writers = list_delete_last(writers);
	return writer;
}

/* False if it is no statement that writes. */
static bool
end_writer(const void *statement)
{
	Writer writer;

	if (writers == NIL || ((Writer *) llast(writers))->statement != statement)
		return false;
	writer = pop_writer();

	/* Under that role, as in an undo, only triggers fire that would fire in an undo too. */
	if (writer.guard_id != NO_GUARD && OidIsValid(writer.stray) &&
		SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA)
		private_run("SELECT reorg_guard.judge_stray($1, $2)",
					SQL_ARGS(int64_arg(writer.guard_id), oid_arg(writer.stray)), NULL,
					NULL);
	return true;
}

void
strays_note_capture(int64 guard_id)
{
	if (writers != NIL)
		((Writer *) llast(writers))->guard_id = guard_id;
}

static bool
has_trigger(Relation table, const char *prefix)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
		if (strncmp(table->trigdesc->triggers[i].tgname, prefix, strlen(prefix)) == 0)
			return true;
	return false;
}

static bool
only_inserts(const PlannedStmt *plan)
{
	return plan->commandType == CMD_INSERT && !plan->hasModifyingCTE &&
		   IsA(plan->planTree, ModifyTable) &&
		   ((ModifyTable *) plan->planTree)->onConflictAction != ONCONFLICT_UPDATE;
}

static bool
is_stray(Relation table, const PlannedStmt *plan)
{
	return !has_trigger(table, "reorg_guard_capture_") &&
		   !(only_inserts(plan) && has_trigger(table, "reorg_guard_insert_")) &&
		   table->rd_rel->relpersistence != RELPERSISTENCE_TEMP &&
		   RelationGetNamespace(table) != get_namespace_oid(PRIVATE_SCHEMA, true);
}

static void
tell_writer_below(const QueryDesc *query)
{
	Writer *below = writers ? llast(writers) : NULL;
	ListCell *cell;

	if (below == NULL || OidIsValid(below->stray) ||
		trigger_depth() <= below->trigger_depth ||
		(query->estate->es_processed == 0 && !query->plannedstmt->hasModifyingCTE))
		return;
	foreach (cell, query->estate->es_opened_result_relations)
	{
		Relation table = ((ResultRelInfo *) lfirst(cell))->ri_RelationDesc;

		if (table->rd_rel->relkind != RELKIND_VIEW && is_stray(table, query->plannedstmt))
			below->stray = RelationGetRelid(table);
	}
}

static void
start_executor(QueryDesc *query, int flags)
{
	(next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
	if ((query->operation != CMD_SELECT || query->plannedstmt->hasModifyingCTE) &&
		(flags & EXEC_FLAG_EXPLAIN_ONLY) == 0)
		begin_writer(query);
}

static void
finish_executor(QueryDesc *query)
{
	(next_executor_finish ? next_executor_finish : standard_ExecutorFinish)(query);
	if (end_writer(query))
		tell_writer_below(query);
}

static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *receiver,
				QueryCompletion *done)
{
	bool is_copy = IsA(plan->utilityStmt, CopyStmt);

	if (is_copy)
		begin_writer(plan);
	(next_process_utility ? next_process_utility : standard_ProcessUtility)(
		plan, text, read_only_tree, context, params, environment, receiver, done);
	if (is_copy)
		(void) end_writer(plan);
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	writers = NIL;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && writers != NIL &&
		   ((Writer *) llast(writers))->nest_level >= GetCurrentTransactionNestLevel())
		(void) pop_writer();
}

void
strays_init(void)
{
	next_executor_start = ExecutorStart_hook;
	next_executor_finish = ExecutorFinish_hook;
	next_process_utility = ProcessUtility_hook;
	ExecutorStart_hook = start_executor;
	ExecutorFinish_hook = finish_executor;
	ProcessUtility_hook = process_utility;
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
