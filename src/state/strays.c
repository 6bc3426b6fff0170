/*
 * strays.c
 *	  Writes that a change to a state table sets off, and that no undo would take back.
 *
 * An undo fires no trigger and no foreign key. So these may change other state tables, and
 * add rows that a reorg retracts, and nothing else. We keep a stack of the statements that
 * are writing. One that ends within a trigger tells the statement that fired the trigger
 * what it wrote. That one is judged at its own end, if it has changed a state table.
 */
#include "postgres.h"

#include "access/table.h"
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
	const void *statement; /* NULL if it began before the library was loaded */
	int trigger_depth;
	int nest_level;
	Int64List guard_ids; /* of the state tables that it has changed */
	List *strays;		 /* the tables that its triggers have written */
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

	*writer = (Writer){statement, trigger_depth(), GetCurrentTransactionNestLevel()};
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

/* Tell the statement whose trigger is running, if there is one. */
static void
report_stray(Oid table)
{
	for (int i = list_length(writers) - 1; i >= 0; i--)
	{
		Writer *writer = list_nth(writers, i);
		MemoryContext caller;

		if (writer->trigger_depth >= trigger_depth())
			continue;
		caller = MemoryContextSwitchTo(TopTransactionContext);
		writer->strays = list_append_unique_oid(writer->strays, table);
		MemoryContextSwitchTo(caller);
		return;
	}
}

/* A retraction fires triggers, so what those of an append-only table write is no stray. */
static void
end_writer(const void *statement, bool is_retracted)
{
	const Writer *last = writers ? llast(writers) : NULL;
	Writer writer;
	ListCell *cell;

	if (last == NULL || (last->statement ? last->statement != statement
										 : last->trigger_depth != trigger_depth()))
		return;
	writer = pop_writer();
	foreach (cell, writer.strays)
	{
		if (writer.guard_ids.count == 0 && !is_retracted)
			report_stray(lfirst_oid(cell));

		/* An undo runs as a replica, so a trigger that fires for one is undone too. */
		if (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
			continue;
		for (int i = 0; i < writer.guard_ids.count; i++)
			private_run(
				"SELECT reorg_guard.judge_stray($1, $2)",
				SQL_ARGS(int64_arg(writer.guard_ids.items[i]), oid_arg(lfirst_oid(cell))),
				NULL, NULL);
	}
	if (writer.guard_ids.items != NULL)
		pfree(writer.guard_ids.items);
	list_free(writer.strays);
}

void
strays_note_capture(int64 guard_id)
{
	Writer *writer = writers ? llast(writers) : NULL;
	MemoryContext caller;

	if (writer == NULL || int64s_contain(writer->guard_ids, guard_id))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	int64s_append(&writer->guard_ids, guard_id);
	MemoryContextSwitchTo(caller);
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
is_stray(Relation table)
{
	return table->rd_rel->relkind != RELKIND_VIEW &&
		   !has_trigger(table, "reorg_guard_capture_") &&
		   table->rd_rel->relpersistence != RELPERSISTENCE_TEMP &&
		   RelationGetNamespace(table) != get_namespace_oid(PRIVATE_SCHEMA, true);
}

static bool
is_writer(const QueryDesc *query)
{
	return (query->operation != CMD_SELECT || query->plannedstmt->hasModifyingCTE) &&
		   (query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0;
}

static void
start_executor(QueryDesc *query, int flags)
{
	(next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (is_writer(query))
		begin_writer(query);
}

static void
finish_executor(QueryDesc *query)
{
	bool is_retracted = false;
	ListCell *cell;

	(next_executor_finish ? next_executor_finish : standard_ExecutorFinish)(query);
	if (!is_writer(query))
		return;
	foreach (cell, trigger_depth() > 0 ? query->estate->es_opened_result_relations : NIL)
	{
		Relation table = ((ResultRelInfo *) lfirst(cell))->ri_RelationDesc;

		if (only_inserts(query->plannedstmt) && has_trigger(table, "reorg_guard_insert_"))
			is_retracted = true;
		else if ((query->estate->es_processed > 0 || query->plannedstmt->hasModifyingCTE) &&
				 is_stray(table))
			report_stray(RelationGetRelid(table));
	}
	end_writer(query, is_retracted);
}

/* The statement has locked them. */
static void
report_named(List *names)
{
	ListCell *cell;

	foreach (cell, trigger_depth() > 0 ? names : NIL)
	{
		Relation table = table_openrv(lfirst(cell), NoLock);

		if (is_stray(table))
			report_stray(RelationGetRelid(table));
		table_close(table, NoLock);
	}
}

static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *receiver,
				QueryCompletion *done)
{
	Node *statement = plan->utilityStmt;
	bool is_copy = IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from;
	bool is_truncate = IsA(statement, TruncateStmt);

	if (is_copy)
		begin_writer(plan);
	(next_process_utility ? next_process_utility : standard_ProcessUtility)(
		plan, text, read_only_tree, context, params, environment, receiver, done);
	if (is_truncate)
		report_named(((TruncateStmt *) statement)->relations);
	if (is_copy)
	{
		report_named(list_make1(((CopyStmt *) statement)->relation));
		end_writer(plan, false);
	}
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
	if (IsTransactionState())
		begin_writer(NULL);
}
