/*
 * copy.c
 *	  Read a mirror's source, and write to its target.
 *
 * Each table is touched only as its own owner, so neither owner's code runs with the
 * other's rights.
 *
 * No lock on the source outlasts its reading. While the target hangs, a migration would
 * wait for that lock, and a reorg for the migration.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/as_owner.h"
#include "base/attempt.h"
#include "base/identity.h"
#include "base/result.h"
#include "base/values.h"
#include "mirror/remote.h"

#define COPY_MESSAGE_BYTES 65536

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

	use_plain_forms(true);
	question->answer =
		string_as_owner(question->table, question->query, NO_SQL_ARGS, QUERY_WRITE);
}

static char *
read_and_unlock(Oid table, const char *query)
{
	Question question = {table, query, NULL};

	run_and_unlock(ask, &question);
	return question.answer;
}

SQL_FUNCTION(reorg_guard_read_source);

/* reorg_guard.read_source(source, query) returns the query's one text value. */
Datum
reorg_guard_read_source(PG_FUNCTION_ARGS)
{
	char *answer = read_and_unlock(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)));

	if (answer == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(answer));
}

SQL_FUNCTION(reorg_guard_read_target);

/* reorg_guard.read_target(target, query, is_direct) does the same. */
Datum
reorg_guard_read_target(PG_FUNCTION_ARGS)
{
	Oid target = PG_GETARG_OID(0);
	char *query = text_to_cstring(PG_GETARG_TEXT_PP(1));
	const char *answer =
		PG_GETARG_BOOL(2) ? remote_read(target, query) : read_and_unlock(target, query);

	if (answer == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(answer));
}

SQL_FUNCTION(reorg_guard_write_target);

/*
 * reorg_guard.write_target(target, is_direct, statement, parameter) returns the number of
 * rows. A local target's defaults and triggers keep the database's time zone.
 */
Datum
reorg_guard_write_target(PG_FUNCTION_ARGS)
{
	Oid target = PG_GETARG_OID(0);
	char *statement = text_to_cstring(PG_GETARG_TEXT_PP(2));
	text *parameter = PG_GETARG_TEXT_PP(3);
	int guc_level;
	uint64 rows;

	if (PG_GETARG_BOOL(1))
		PG_RETURN_INT64(
			(int64) remote_write(target, statement, text_to_cstring(parameter)));

	guc_level = NewGUCNestLevel();
	use_plain_forms(false);
	rows = write_as_owner(list_make1_oid(target), statement,
						  SQL_ARGS(pointer_arg(TEXTOID, parameter)), NULL, NULL);
	AtEOXact_GUC(false, guc_level);
	PG_RETURN_INT64((int64) rows);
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

/* Of the arguments source and query. */
static void
fill_batch(Batch *batch, FunctionCallInfo fcinfo)
{
	*batch = (Batch){
		.source = PG_GETARG_OID(0),
		.query = text_to_cstring(PG_GETARG_TEXT_PP(1)),
		.context = CurrentMemoryContext,
		.relation = {.md = {.name = "reorg_guard_batch", .enrtype = ENR_NAMED_TUPLESTORE},
					 .reldata = tuplestore_begin_heap(false, false, work_mem)}};
	run_and_unlock(read_batch, batch);
	batch->relation.md.enrtuples = (double) batch->rows;
}

/* Every value is quoted, so that only a NULL is empty. */
static void
append_csv(StringInfo line, TupleTableSlot *row, FmgrInfo *outputs)
{
	slot_getallattrs(row);
	for (int i = 0; i < row->tts_nvalid; i++)
	{
		const char *rest;
		const char *quote;

		if (i > 0)
			appendStringInfoChar(line, ',');
		if (row->tts_isnull[i])
			continue;
		appendStringInfoChar(line, '"');
		rest = OutputFunctionCall(&outputs[i], row->tts_values[i]);
		for (; (quote = strchr(rest, '"')) != NULL; rest = quote + 1)
		{
			appendBinaryStringInfo(line, rest, (int) (quote - rest) + 1);
			appendStringInfoChar(line, '"');
		}
		appendStringInfoString(line, rest);
		appendStringInfoChar(line, '"');
	}
	appendStringInfoChar(line, '\n');
}

static uint64
send_batch(Oid target, const char *statement, EphemeralNamedRelation batch)
{
	TupleDesc columns = batch->md.tupdesc;
	TupleTableSlot *row = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	FmgrInfo *outputs = palloc(columns->natts * sizeof(FmgrInfo));
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard copied row", ALLOCSET_DEFAULT_SIZES);
	int guc_level = NewGUCNestLevel();
	StringInfoData data;

	for (int i = 0; i < columns->natts; i++)
	{
		Oid function;
		bool is_varlena;

		getTypeOutputInfo(TupleDescAttr(columns, i)->atttypid, &function, &is_varlena);
		fmgr_info(function, &outputs[i]);
	}
	initStringInfo(&data);
	use_plain_forms(true);
	remote_begin_copy(target, statement);
	while (tuplestore_gettupleslot(batch->reldata, true, false, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		append_csv(&data, row, outputs);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
		if (data.len >= COPY_MESSAGE_BYTES)
			remote_copy_data(&data);
	}
	remote_copy_data(&data);
	AtEOXact_GUC(false, guc_level);
	ExecDropSingleTupleTableSlot(row);
	return remote_end_copy();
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
 * reorg_guard.copy_rows(source, query, target, is_direct, statement). The query's first
 * column is the height, ascending. For a remote target the statement is a COPY of CSV. For
 * a local one it finds its rows as reorg_guard_batch.
 */
Datum
reorg_guard_copy_rows(PG_FUNCTION_ARGS)
{
	Batch batch;
	StoreRow result = {0};
	uint64 rows_written = 0;
	TimestampTz began;

	fill_batch(&batch, fcinfo);
	began = GetCurrentTimestamp();
	if (batch.rows > 0)
	{
		rows_written = (PG_GETARG_BOOL(3) ? send_batch : write_rows_as_owner)(
			PG_GETARG_OID(2), text_to_cstring(PG_GETARG_TEXT_PP(4)), &batch.relation);
		row_set(&result, COL_TOP, Int64GetDatum(batch.top));
	}
	tuplestore_end(batch.relation.reldata);

	row_set(&result, COL_ROWS_READ, Int64GetDatum((int64) batch.rows));
	row_set(&result, COL_ROWS_WRITTEN, Int64GetDatum((int64) rows_written));
	row_set(&result, COL_WRITE_SECONDS,
			Float8GetDatum((double) (GetCurrentTimestamp() - began) / USECS_PER_SEC));
	return result_row(fcinfo, &result);
}

/* The columns of reorg_guard.copy_state(). */
enum
{
	STATE_HEIGHT,
	STATE_ROWS_WRITTEN,
	STATE_ROWS_WRONG
};

SQL_FUNCTION(reorg_guard_copy_state);

/*
 * reorg_guard.copy_state(source, query, target, is_direct, statements) runs several
 * statements over one batch, unless it is empty. For a remote target the first is the COPY
 * that brings it there. The last writes nothing, and finds what is still wrong.
 */
Datum
reorg_guard_copy_state(PG_FUNCTION_ARGS)
{
	Oid target = PG_GETARG_OID(2);
	int guc_level = NewGUCNestLevel();
	Batch batch;
	StoreRow result = {0};
	Datum *statements;
	int count;
	uint64 rows_written = 0;
	uint64 rows = 0;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(4), TEXTOID, -1, false, TYPALIGN_INT,
					  &statements, NULL, &count);
	use_plain_forms(false);
	fill_batch(&batch, fcinfo);
	for (int i = 0; i < count && batch.rows > 0; i++)
	{
		char *statement = TextDatumGetCString(statements[i]);

		rows_written += rows;
		if (!PG_GETARG_BOOL(3))
			rows = write_rows_as_owner(target, statement, &batch.relation);
		else if (i > 0)
			rows = remote_write(target, statement, "");
		else
			(void) send_batch(target, statement, &batch.relation);
	}
	tuplestore_end(batch.relation.reldata);
	AtEOXact_GUC(false, guc_level);

	if (batch.rows > 0)
		row_set(&result, STATE_HEIGHT,
				Int64GetDatum(batch.top == UNUSABLE_HEIGHT ? -1 : batch.top));
	row_set(&result, STATE_ROWS_WRITTEN, Int64GetDatum((int64) rows_written));
	row_set(&result, STATE_ROWS_WRONG, Int64GetDatum((int64) rows));
	return result_row(fcinfo, &result);
}
