/*
 * apply.c
 *	  Change an aggregate by rows that its source has gained or lost.
 *
 * Those rows first go through its query, short of the grouping, which makes them "parts".
 * Statements that schema/aggregate/statements.sql writes then add the parts or take them
 * away. All of it runs as the aggregate's owner.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/tuptable.h"
#include "nodes/value.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "aggregate/apply.h"
#include "base/gate.h"
#include "base/identity.h"
#include "base/memo.h"
#include "base/query.h"
#include "catalog/guard.h"
#include "catalog/triggers.h"

/* As reorg_guard.aggregate_statements() gives them. Its sources follow. */
typedef enum Statement
{
	ITS_TABLE,
	ITS_RETIRED,
	SQL_ROWS,
	SQL_GAINED_ROWS,
	SQL_ADD,
	SQL_LOCK,
	SQL_SUBTRACT,
	SQL_RETIRE,
	SQL_TAKE_RETIRED,
	SQL_TAKE_RETIRED_FROM,
	SQL_GROUPS,
	SQL_CLEAR,
	SQL_FILL,
	SQL_LOCK_ALL, /* these three are empty if it has no computed column */
	SQL_ADD_TO_OTHERS,
	SQL_EXCHANGE,
	STATEMENTS
} Statement;

typedef struct Aggregate
{
	List *texts;
	Oid relid;
	MemoryContext context;
	MemoryContext callers_context;
	Identity caller;
} Aggregate;

static bool is_applying = false;

static void
keep_text(TupleTableSlot *row, void *arg)
{
	List **texts = arg;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(*texts));

	*texts = lappend(*texts, makeString(TextDatumGetCString(row->tts_values[0])));
	MemoryContextSwitchTo(caller);
}

/* What is committed now, since a trigger exists for every snapshot. */
static List *
texts_of(const char *sql, int64 id)
{
	List *texts = list_make1(NULL);
	Identity caller = become_extension_owner();

	query_run(sql, SQL_ARGS(int64_arg(id)), QUERY_READ_LATEST, keep_text, &texts);
	resume_identity(caller);
	return list_delete_first(texts);
}

static void *
find_statements(const void *id)
{
	return texts_of("SELECT reorg_guard.aggregate_statements($1)", *(const int64 *) id);
}

static void *
find_aggregates(const void *id)
{
	return texts_of("SELECT aggregate_id::text FROM reorg_guard.aggregate_source WHERE "
					"source_id = $1 ORDER BY aggregate_id",
					*(const int64 *) id);
}

Int64List
aggregates_of(int64 source_id)
{
	List *texts = memo_ask(find_aggregates, source_id, &source_id);
	Int64List ids = {0};
	ListCell *cell;

	foreach (cell, texts)
		int64s_append(&ids, strtoll(strVal(lfirst(cell)), NULL, 10));
	return ids;
}

Oid
aggregate_table(int64 id)
{
	return atooid(strVal(list_nth(memo_ask(find_statements, id, &id), ITS_TABLE)));
}

static List *
sources_of(const Aggregate *self)
{
	List *sources = NIL;

	for (int i = STATEMENTS; i < list_length(self->texts); i++)
		sources = lappend_oid(sources, atooid(strVal(list_nth(self->texts, i))));
	return sources;
}

static void
enter(Aggregate *self, int64 id)
{
	self->context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard aggregate",
										  ALLOCSET_DEFAULT_SIZES);
	self->callers_context = MemoryContextSwitchTo(self->context);
	self->texts = memo_ask(find_statements, id, &id);
	self->relid = atooid(strVal(list_nth(self->texts, ITS_TABLE)));
	self->caller = become_table_owner(self->relid);
}

static void
leave(Aggregate *self)
{
	resume_identity(self->caller);
	MemoryContextSwitchTo(self->callers_context);
	MemoryContextDelete(self->context);
}

static EphemeralNamedRelation
run_as_reader(const Aggregate *self, Execution execution)
{
	ListCell *cell;

	execution.sources = sources_of(self);
	foreach (cell, execution.sources)
		require_reader(lfirst_oid(cell), InvalidOid);
	return run_statement(execution);
}

/* An error names the aggregate, since the writer who gets it may know nothing of that. */
static EphemeralNamedRelation
run(const Aggregate *self, Statement statement, Execution execution)
{
	const char *name = qualified_name(self->relid);
	bool was_applying = is_applying;
	EphemeralNamedRelation volatile rows = NULL;

	execution.sql = strVal(list_nth(self->texts, statement));
	is_applying = true;
	PG_TRY();
	{
		rows = run_as_reader(self, execution);
	}
	PG_CATCH();
	{
		ErrorData *error;

		is_applying = was_applying;
		MemoryContextSwitchTo(self->context);
		error = CopyErrorData();
		FlushErrorState();
		error->message = psprintf("aggregate %s: %s", name, error->message);
		ReThrowError(error);
	}
	PG_END_TRY();
	is_applying = was_applying;
	return rows;
}

/* For a statement that has nothing to do without them. */
static void
run_on_rows(const Aggregate *self, Statement statement, Execution execution)
{
	if (rows_count(execution.rows) > 0)
		rows_free(run(self, statement, execution));
}

/*
 * Another writer of these groups must have committed before their rows are read again. They
 * may also count rows that are newer than our snapshot, if we have built them.
 */
static void
subtract_and_free(const Aggregate *self, EphemeralNamedRelation parts)
{
	run_on_rows(self, SQL_LOCK, (Execution){.rows = parts});
	run_on_rows(self, SQL_SUBTRACT, (Execution){.rows = parts, .reads_latest = true});
	rows_free(parts);
}

/* Returns "parts", with those of the rows at these heights. */
static EphemeralNamedRelation
append_parts(const Aggregate *self, EphemeralNamedRelation parts,
			 EphemeralNamedRelation rows, int64 low, int64 high)
{
	if (rows_count(rows) == 0)
		return parts;
	return run(self, SQL_ROWS, (Execution){.rows = rows, {low, high}, .result = parts});
}

static bool
has_retired_rows(const Aggregate *self)
{
	Relation retired =
		table_open(atooid(strVal(list_nth(self->texts, ITS_RETIRED))), AccessShareLock);
	bool has_any = RelationGetNumberOfBlocks(retired) > 0;

	table_close(retired, NoLock);
	return has_any;
}

/* A snapshot from before it was built would find no groups to take rows from. */
static void
require_in_snapshot(int64 aggregate_id)
{
	if (IsolationUsesXactSnapshot() &&
		private_int64("SELECT count(*) FROM reorg_guard.aggregate WHERE guard_id = $1",
					  SQL_ARGS(int64_arg(aggregate_id))) == 0)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("aggregate %s was added after this transaction began",
							   qualified_name(aggregate_table(aggregate_id))),
						errhint("Run the transaction again.")));
}

/* Keep the parts of the rows that retention took. Returns the floor that they are below. */
static int64
retire(const Aggregate *self, const Change *change)
{
	Int64List bounds;
	EphemeralNamedRelation parts;

	if (!change->may_be_retention || rows_count(change->went) == 0)
		return 0;
	bounds = private_int64s("SELECT unnest(reorg_guard.retention_of($1))",
							SQL_ARGS(int64_arg(change->source_id)));
	Assert(bounds.count == 2);
	if (bounds.items[0] == 0)
		return 0;
	parts =
		append_parts(self, rows_create(InvalidOid), change->went, 0, bounds.items[0] - 1);
	run_on_rows(self, SQL_RETIRE,
				(Execution){.rows = parts, {change->source_id, bounds.items[1]}});
	rows_free(parts);
	return bounds.items[0];
}

/*
 * Between an addition and its subtraction a group counts both old rows and new ones. A
 * computed column could fail on such sums, which the query never has, so both are done at
 * once. False if there is no need, or a group has yet to get the rows that it loses.
 */
static bool
exchange(const Aggregate *self, EphemeralNamedRelation parts, List *changes)
{
	EphemeralNamedRelation locked;
	bool has_all;
	ListCell *cell;

	if (rows_count(parts) == 0 || *strVal(list_nth(self->texts, SQL_EXCHANGE)) == '\0')
		return false;
	locked = run(self, SQL_LOCK_ALL, (Execution){.rows = parts});
	has_all = rows_count(locked) > 0;
	rows_free(locked);
	if (!has_all)
		return false;
	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		if (rows_count(change->came) > 0)
			run(self, SQL_GAINED_ROWS, (Execution){.rows = change->came, .result = parts});
	}
	run_on_rows(self, SQL_ADD_TO_OTHERS, (Execution){.rows = parts});
	run_on_rows(self, SQL_EXCHANGE, (Execution){.rows = parts, .reads_latest = true});
	return true;
}

/*
 * These must be all the changes that the aggregate has yet to get from this transaction. A
 * subtraction may read a group's rows again, from its sources and its retired parts. So it
 * comes when the aggregate differs from those only by what it subtracts.
 */
void
apply_changes(int64 aggregate_id, List *changes)
{
	EphemeralNamedRelation lost;
	bool has_gained = false;
	Aggregate self;
	ListCell *cell;

	require_in_snapshot(aggregate_id);
	enter(&self, aggregate_id);
	lost = rows_create(InvalidOid);
	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		has_gained |= rows_count(change->came) > 0;
		lost = append_parts(&self, lost, change->went, retire(&self, change), MAX_HEIGHT);
	}
	if (has_gained && exchange(&self, lost, changes))
		rows_free(lost);
	else
	{
		foreach (cell, changes)
			run_on_rows(&self, SQL_ADD,
						(Execution){.rows = ((Change *) lfirst(cell))->came});
		subtract_and_free(&self, lost);
	}

	/* A height that retention took may have been written anew. */
	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		if (!change->is_update && rows_count(change->came) > 0 && has_retired_rows(&self))
			subtract_and_free(&self,
							  run(&self, SQL_TAKE_RETIRED,
								  (Execution){.rows = change->came, {change->source_id}}));
	}
	leave(&self);
}

/*
 * From its sources, whose writers the caller keeps out, and from what retention has taken.
 */
void
build_aggregate(int64 aggregate_id)
{
	EphemeralNamedRelation groups;
	Aggregate self;

	enter(&self, aggregate_id);
	groups = run(&self, SQL_GROUPS, (Execution){.reads_latest = true});
	rows_free(run(&self, SQL_CLEAR, (Execution){.reads_latest = true}));
	run_on_rows(&self, SQL_FILL, (Execution){.rows = groups});
	rows_free(groups);
	leave(&self);
}

SQL_FUNCTION(reorg_guard_build_aggregate);

/* reorg_guard.build_aggregate(aggregate_id) */
Datum
reorg_guard_build_aggregate(PG_FUNCTION_ARGS)
{
	build_aggregate(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_take_back_retired);

/*
 * reorg_guard.take_back_retired(aggregate_id, source_id, from_height), as a loader goes
 * back.
 */
Datum
reorg_guard_take_back_retired(PG_FUNCTION_ARGS)
{
	Aggregate self;

	enter(&self, PG_GETARG_INT64(0));
	if (has_retired_rows(&self))
		subtract_and_free(
			&self, run(&self, SQL_TAKE_RETIRED_FROM,
					   (Execution){.arguments = {PG_GETARG_INT64(1), PG_GETARG_INT64(2)}}));
	leave(&self);
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_refuse_write);

/* BEFORE each statement on an aggregate's table. */
Datum
reorg_guard_refuse_write(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (!is_applying && !lineage_is_replicated_too())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot write to aggregate %s",
							   qualified_name(RelationGetRelid(
								   ((TriggerData *) fcinfo->context)->tg_relation))),
						errhint("It equals its query, so change its source. Or call "
								"reorg_unguard_table() to make it a plain table.")));
	return PointerGetDatum(NULL);
}
