/*
 * copy.c
 *	  Read a mirror's target, and copy a batch of rows to it.
 *
 * Each table is touched only as its own owner, so neither owner's code runs with the
 * other's rights.
 *
 * No lock on the source outlasts its reading. While the target hangs, a migration would
 * wait for that lock, and a reorg for the migration.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/as_owner.h"
#include "base/attempt.h"
#include "base/identity.h"
#include "base/result.h"
#include "base/values.h"

typedef struct Question
{
	Oid table;
	const char *query;
	char *answer;
} Question;

static void
ask(void *arg)
{
	Question *question = arg;

	question->answer =
		string_as_owner(question->table, question->query, NO_SQL_ARGS, QUERY_WRITE);
}

SQL_FUNCTION(reorg_guard_read_source);

/* reorg_guard.read_source(source, query) returns the query's one text value. */
Datum
reorg_guard_read_source(PG_FUNCTION_ARGS)
{
	Question question = {PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)), NULL};

	run_and_unlock(ask, &question);
	if (question.answer == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(question.answer));
}

SQL_FUNCTION(reorg_guard_read_target);

/*
 * reorg_guard.read_target(target, query) returns the query's one text value.
 *
 * A step whose connection was cut may still commit on the other server, after a later
 * step has found its rows absent and sent them again. If both are serializable, that
 * server lets only one through, whether or not the table has a key. postgres_fdw begins
 * its transaction at the level that it finds here. Ours stays as it was, and takes no
 * predicate locks that could fail a loader.
 */
Datum
reorg_guard_read_target(PG_FUNCTION_ARGS)
{
	int our_level = XactIsoLevel;
	char *volatile string = NULL;

	XactIsoLevel = XACT_SERIALIZABLE;
	PG_TRY();
	{
		string = string_as_owner(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)),
								 NO_SQL_ARGS, QUERY_READ_LATEST);
	}
	PG_FINALLY();
	{
		XactIsoLevel = our_level;
	}
	PG_END_TRY();

	if (string == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(string));
}

typedef struct Batch
{
	Oid source;
	const char *query;
	MemoryContext context;
	EphemeralNamedRelationData relation;
	Oid height_type;
	int64 top;
	uint64 rows;
} Batch;

/* With no pointer to the source's TOAST table, which a migration may drop. */
static Datum *
whole_values(TupleTableSlot *row)
{
	TupleDesc columns = row->tts_tupleDescriptor;
	Datum *values = palloc(columns->natts * sizeof(Datum));

	for (int i = 0; i < columns->natts; i++)
	{
		values[i] = row->tts_values[i];
		if (!row->tts_isnull[i] && TupleDescAttr(columns, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			values[i] = PointerGetDatum(
				detoast_external_attr((struct varlena *) DatumGetPointer(values[i])));
	}
	return values;
}

static void
keep_row(TupleTableSlot *row, void *arg)
{
	Batch *batch = arg;
	EphemeralNamedRelationMetadata about = &batch->relation.md;

	if (about->tupdesc == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(batch->context);

		about->tupdesc = CreateTupleDescCopy(row->tts_tupleDescriptor);

		/* A scan's own row may have no names, and a nameless column counts as dropped. */
		for (int i = 0; i < about->tupdesc->natts; i++)
			namestrcpy(&TupleDescAttr(about->tupdesc, i)->attname, psprintf("column%d", i));
		batch->height_type = getBaseType(TupleDescAttr(about->tupdesc, 0)->atttypid);
		MemoryContextSwitchTo(caller);
	}
	tuplestore_putvalues(batch->relation.reldata, about->tupdesc, whole_values(row),
						 row->tts_isnull);
	batch->top = row_height(row->tts_values[0], false, batch->height_type);
}

static void
read_batch(void *arg)
{
	Batch *batch = arg;
	Identity caller = become_table_owner(batch->source);

	/* This mode takes its snapshot after its locks, and so sees a rewritten table. */
	batch->rows = query_run(batch->query, NO_SQL_ARGS, QUERY_WRITE, keep_row, batch);
	resume_identity(caller);
}

/* The columns of reorg_guard.copy_rows(). */
enum
{
	COL_ROWS_READ,
	COL_ROWS_WRITTEN,
	COL_TOP,
	COL_WRITE_SECONDS
};

SQL_FUNCTION(reorg_guard_copy_rows);

/*
 * reorg_guard.copy_rows(source, query, target, statement). The query's first column is
 * the height, ascending. The statement finds its rows as reorg_guard_batch.
 */
Datum
reorg_guard_copy_rows(PG_FUNCTION_ARGS)
{
	Batch batch = {
		.source = PG_GETARG_OID(0),
		.query = text_to_cstring(PG_GETARG_TEXT_PP(1)),
		.context = CurrentMemoryContext,
		.relation = {.md = {.name = "reorg_guard_batch", .enrtype = ENR_NAMED_TUPLESTORE},
					 .reldata = tuplestore_begin_heap(false, false, work_mem)}};
	StoreRow result = {0};
	uint64 rows_written = 0;
	TimestampTz began;

	run_and_unlock(read_batch, &batch);
	began = GetCurrentTimestamp();
	if (batch.rows > 0)
	{
		batch.relation.md.enrtuples = (double) batch.rows;
		rows_written = write_rows_as_owner(
			PG_GETARG_OID(2), text_to_cstring(PG_GETARG_TEXT_PP(3)), &batch.relation);
		row_set(&result, COL_TOP, Int64GetDatum(batch.top));
	}
	tuplestore_end(batch.relation.reldata);

	row_set(&result, COL_ROWS_READ, Int64GetDatum((int64) batch.rows));
	row_set(&result, COL_ROWS_WRITTEN, Int64GetDatum((int64) rows_written));
	row_set(&result, COL_WRITE_SECONDS,
			Float8GetDatum((double) (GetCurrentTimestamp() - began) / USECS_PER_SEC));
	return result_row(fcinfo, &result);
}
