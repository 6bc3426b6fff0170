/*
 * sift.c
 *	  Judge a table's rows in the very DELETE that takes them.
 *
 * A survey and then a DELETE read each row twice. That is needed where the doomed rows must
 * be named by constants: for a shard, a foreign key or a trigger. Most tables have none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "storage/sinval.h"
#include "utils/lsyscache.h"

#include "base/identity.h"
#include "catalog/triggers.h"
#include "retract/archive.h"
#include "retract/delete.h"
#include "retract/sift.h"
#include "watch/writes.h"

typedef struct Sieve
{
	GuardSql sql;
	Judge *judge;
	Search *search;
	MemoryContext context;

	/* Rows of one block come together. */
	RowGroup last;
	bool last_is_due;

	const char *delete_sql;
} Sieve;

/* Of the statement that is running, if it is ours. */
static Sieve *sieve = NULL;

static ExecutorStart_hook_type next_executor_start = NULL;

/*
 * Our own triggers ignore a retraction, but the executor would fetch each row again to ask
 * them, which is an eighth of a reorg. The table has no others, and these are the plan's
 * copies.
 */
static void
start_without_triggers(QueryDesc *query, int flags)
{
	ListCell *cell;

	(next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (likely(sieve == NULL) || sieve->delete_sql == NULL || query->sourceText == NULL ||
		strcmp(query->sourceText, sieve->delete_sql) != 0)
		return;
	foreach (cell, query->estate->es_opened_result_relations)
	{
		TriggerDesc *triggers = ((ResultRelInfo *) lfirst(cell))->ri_TrigDesc;

		if (triggers != NULL)
			triggers->trig_delete_after_row = false;
	}
}

void
sift_init(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = start_without_triggers;
}

/* As a hypertable has. TimescaleDB chooses what to decompress by a DELETE's constants. */
static bool
has_heirs(Oid relid)
{
	return get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE && has_subclass(relid);
}

/* Above READ COMMITTED, a DELETE may not see every row that must go. */
static bool
can_sift(const Guard *guard)
{
	return guard->via_id == NO_GUARD && guard->cycle == NIL &&
		   guard->chain->retraction != RETRACT_OFF && !IsolationUsesXactSnapshot() &&
		   guard_deletes_plainly(guard) && !has_heirs(guard->relid);
}

static void
judge_next_block(int64 height, Spelling spelling)
{
	MemoryContext caller = MemoryContextSwitchTo(sieve->context);

	if (sieve->last.spelling.data != NULL)
		pfree((void *) sieve->last.spelling.data);
	sieve->last = (RowGroup){height, spelling_copy(spelling),
							 judge_row(sieve->judge, height, spelling)};
	sieve->last_is_due =
		height != UNUSABLE_HEIGHT && sieve->last.verdict->fate.action == ACTION_DELETE;
	search_consider(&sieve->last, sieve->search);
	MemoryContextSwitchTo(caller);
}

typedef struct ArgumentTypes
{
	Oid height;
	Oid hash;
} ArgumentTypes;

/* Tables' owners call it, so anyone can. */
static const ArgumentTypes *
checked_call(FunctionCallInfo fcinfo)
{
	ArgumentTypes *types = fcinfo->flinfo->fn_extra;

	if (types == NULL)
	{
		types = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(ArgumentTypes));
		*types = (ArgumentTypes){arg_base_type(fcinfo, 0), arg_base_type(fcinfo, 1)};
		fcinfo->flinfo->fn_extra = types;
	}
	if (sieve == NULL || types->height != sieve->sql.height_type ||
		types->hash != sieve->sql.hash_type)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("reorg_guard.is_due() is only for a retraction's own use"),
				 errhint("reorg_confirmations() says whether a block is canonical.")));
	return types;
}

SQL_FUNCTION(reorg_guard_is_due);

/* reorg_guard.is_due(height, hash) */
Datum
reorg_guard_is_due(PG_FUNCTION_ARGS)
{
	const ArgumentTypes *types = checked_call(fcinfo);
	int64 height = row_height(PG_GETARG_DATUM(0), PG_ARGISNULL(0), types->height);
	Spelling spelling = row_spelling(PG_GETARG_DATUM(1), PG_ARGISNULL(1), types->hash);

	if (height != sieve->last.height || !spellings_equal(spelling, sieve->last.spelling))
		judge_next_block(height, spelling);
	PG_RETURN_BOOL(sieve->last_is_due);
}

/*
 * A table with nothing to lose gets no DELETE, which might wait for a lock or be refused.
 */
static void
delete_due_rows(const Guard *guard, Heights heights, Archiver *archiver)
{
	const GuardSql *sql = &sieve->sql;
	SqlParams params = {0};
	char *rows = psprintf("FROM %s WHERE %s AND reorg_guard.is_due(%s, %s)", sql->table,
						  height_condition(sql, heights, &params), sql->height, sql->hash);
	Identity caller = become_table_owner(guard->relid);

	if (query_finds_row(psprintf("SELECT %s", rows), params.args, QUERY_READ_LATEST))
	{
		retraction_begin(list_make1_oid(guard->relid));
		sieve->delete_sql = psprintf("DELETE %s RETURNING *", rows);
		query_run(sieve->delete_sql, params.args, QUERY_WRITE, archive_row, archiver);
		retraction_end();
	}
	resume_identity(caller);
}

static Selection *
run_sieve(Guard *guard, Heights heights, Occasion occasion)
{
	Sieve *outer = sieve;
	Sieve own = {guard_sql(guard), judge_create(guard->chain, guard, occasion),
				 search_begin(guard, heights, occasion), CurrentMemoryContext,
				 .last.height = NO_HEIGHT};
	Archiver *archiver = archiver_create(guard, occasion, own.judge);
	Selection *selection;

	sieve = &own;
	PG_TRY();
	{
		delete_due_rows(guard, heights, archiver);
	}
	PG_FINALLY();
	{
		sieve = outer;
	}
	PG_END_TRY();

	(void) archiver_finish(archiver);
	judge_free(own.judge);
	selection = search_end(own.search);
	selection->deleted = true;
	return selection;
}

/* Gives what find_rows() would, and deletes and archives it. NULL if it needs a survey. */
Selection *
sift_rows(Guard *guard, Heights heights, Occasion occasion)
{
	uint64 catalog_changes = SharedInvalidMessageCounter;
	Selection *selection;

	if (!can_sift(guard))
		return NULL;
	selection = run_sieve(guard, heights, occasion);

	/* Asking costs a look at each partition. */
	if (catalog_changes != SharedInvalidMessageCounter && !can_sift(guard))
		refuse_altered_table(guard);
	return selection;
}
