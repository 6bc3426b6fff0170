/*
 * insert.c
 *	  Write logs to their tables, as each table's owner.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/as_owner.h"
#include "base/identity.h"
#include "base/query.h"
#include "catalog/triggers.h"
#include "events/insert.h"

/* One statement takes at most this much, so that its arrays stay small. */
#define MOST_ROWS 1000
#define MOST_BYTES ((Size) 4 * 1024 * 1024)

/* The rows of one table that wait for their statement. */
typedef struct Inserter
{
	Feed *feed;
	int width;
	SPIPlanPtr plan;
	Datum *values; /* by column, and then by row */
	bool *nulls;
	int rows;
	Datum block_hash; /* of the last row, which the next is likely to share */
	int64 height;
} Inserter;

static Datum
undecoded_log(const Log *log)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"topics\":");
	for (int i = 0; i < log->topic_count; i++)
	{
		appendStringInfoChar(&json, i == 0 ? '[' : ',');
		append_hex_string(&json, log->topics[i], ABI_WORD);
	}
	appendStringInfoString(&json, "],\"data\":");
	append_hex_string(&json, log->data, log->length);
	appendStringInfoChar(&json, '}');
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data));
}

static void
add_row(Inserter *self, const Log *log, Datum *row, bool *isnull)
{
	bool binary = self->feed->binary_hashes;
	int last = self->width - 1;

	if (self->rows == 0 || self->height != log->height)
		self->block_hash = abi_bytes_datum(log->block_hash, ABI_WORD, binary);
	self->height = log->height;

	memset(isnull, false, LOG_COLUMNS);
	row[COLUMN_BLOCK_NUMBER] = Int64GetDatum(log->height);
	row[COLUMN_BLOCK_HASH] = self->block_hash;
	row[COLUMN_BLOCK_TIME] = TimestampTzGetDatum(log->has_time ? log->time : 0);
	isnull[COLUMN_BLOCK_TIME] = !log->has_time;
	row[COLUMN_TRANSACTION_HASH] = abi_bytes_datum(log->transaction_hash, ABI_WORD, binary);
	row[COLUMN_TRANSACTION_INDEX] = Int64GetDatum(log->transaction_index);
	row[COLUMN_LOG_INDEX] = Int64GetDatum(log->index);
	row[COLUMN_ADDRESS] = abi_bytes_datum(log->address, ABI_ADDRESS_BYTES, binary);
	isnull[last] = abi_decode_log(self->feed->event, log->topics, log->data, log->length,
								  binary, row + LOG_COLUMNS, isnull + LOG_COLUMNS);
	row[last] = isnull[last] ? (Datum) 0 : undecoded_log(log);

	for (int i = 0; i < self->width; i++)
	{
		self->values[i * MOST_ROWS + self->rows] = row[i];
		self->nulls[i * MOST_ROWS + self->rows] = isnull[i];
	}
	self->rows++;
}

static SPIPlanPtr
prepare_insert(const Inserter *self)
{
	const Columns *columns = &self->feed->columns;
	Oid *types = palloc(self->width * sizeof(Oid));
	List *written;
	StringInfoData names;
	StringInfoData arrays;
	char *sql;
	SPIPlanPtr plan;

	/* Other loaders would wait with this one. */
	if (!ConditionalLockRelationOid(self->feed->table.relid, RowExclusiveLock))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("%s is locked", qualified_name(self->feed->table.relid))));
	written = written_columns(self->feed->table.relid);
	initStringInfo(&names);
	initStringInfo(&arrays);
	for (int i = 0; i < self->width; i++)
	{
		const char *name = list_nth(written, i);
		const char *comma = names.len > 0 ? ", " : "";

		types[i] = get_array_type(list_nth_oid(columns->types, i));
		if (name == NULL)
			continue;
		appendStringInfo(&names, "%s%s", comma, quote_identifier(name));
		appendStringInfo(&arrays, "%spg_catalog.unnest($%d)", comma, i + 1);
	}
	sql = psprintf("INSERT INTO %s (%s) SELECT %s", qualified_name(self->feed->table.relid),
				   names.data, arrays.data);
	plan = SPI_prepare_cursor(sql, self->width, types, CURSOR_OPT_GENERIC_PLAN);
	if (plan == NULL)
		elog(ERROR, "could not prepare \"%s\": %s", sql,
			 SPI_result_code_string(SPI_result));
	return plan;
}

static Datum
column_array(const Inserter *self, int column)
{
	Oid type = list_nth_oid(self->feed->columns.types, column);
	size_t first = (size_t) column * MOST_ROWS;
	int rows = self->rows;
	int lower_bound = 1;
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	return PointerGetDatum(construct_md_array(self->values + first, self->nulls + first, 1,
											  &rows, &lower_bound, type, length, by_value,
											  alignment));
}

/* Called in the rows' memory context, which it resets. */
static void
flush(Inserter *self)
{
	MemoryContext rows_context = CurrentMemoryContext;
	Datum *arrays = palloc(self->width * sizeof(Datum));
	Identity caller = become_table_owner(self->feed->table.relid);
	int status;

	for (int i = 0; i < self->width; i++)
		arrays[i] = column_array(self, i);
	if (self->plan == NULL)
		self->plan = prepare_insert(self);
	status = SPI_execute_plan(self->plan, arrays, NULL, false, 0);
	if (status < 0)
		elog(ERROR, "could not insert events: %s", SPI_result_code_string(status));
	resume_identity(caller);
	self->rows = 0;
	MemoryContextSwitchTo(rows_context);
	MemoryContextReset(rows_context);
}

static Inserter *
inserter_for(List **inserters, Feed *feed)
{
	int width = list_length(feed->columns.names);
	Inserter *self;
	ListCell *cell;

	foreach (cell, *inserters)
		if (((Inserter *) lfirst(cell))->feed == feed)
			return lfirst(cell);
	self = palloc(sizeof(Inserter));
	*self = (Inserter){feed, width, NULL, palloc(sizeof(Datum) * MOST_ROWS * width),
					   palloc(sizeof(bool) * MOST_ROWS * width)};
	*inserters = lappend(*inserters, self);
	return self;
}

/* Each run of one table's logs is a statement, or several. */
static void
insert_runs(List *logs)
{
	MemoryContext own = CurrentMemoryContext;
	MemoryContext rows_context =
		AllocSetContextCreate(own, "reorg_guard rows", ALLOCSET_DEFAULT_SIZES);
	Datum *row = palloc(MaxHeapAttributeNumber * sizeof(Datum));
	bool *isnull = palloc(MaxHeapAttributeNumber * sizeof(bool));
	List *inserters = NIL;
	ListCell *cell;

	foreach (cell, logs)
	{
		const Log *log = lfirst(cell);
		const ListCell *next = lnext(logs, cell);
		Inserter *self = inserter_for(&inserters, log->feed);

		MemoryContextSwitchTo(rows_context);
		add_row(self, log, row, isnull);
		if (next == NULL || ((Log *) lfirst(next))->feed != log->feed ||
			self->rows == MOST_ROWS ||
			MemoryContextMemAllocated(rows_context, true) > MOST_BYTES)
			flush(self);
		MemoryContextSwitchTo(own);
	}
}

static List *
grouped_by_table(List *feeds, List *logs)
{
	List *grouped = NIL;
	ListCell *feed;
	ListCell *log;

	foreach (feed, feeds)
		foreach (log, logs)
			if (((Log *) lfirst(log))->feed == lfirst(feed))
				grouped = lappend(grouped, lfirst(log));
	return grouped;
}

/* The logs are in the chain's order. Only a trigger could tell if tables were taken in
 * turn. */
void
insert_logs(List *feeds, List *logs)
{
	bool has_triggers = false;
	ListCell *cell;

	if (logs == NIL)
		return;
	foreach (cell, feeds)
		has_triggers |= may_have_triggers(((Feed *) lfirst(cell))->table.relid);

	/* At commit they would run with the worker's rights, which PostgreSQL refuses. */
	if (has_triggers)
		query_run("SET CONSTRAINTS ALL IMMEDIATE", NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
	SPI_connect();
	insert_runs(has_triggers ? logs : grouped_by_table(feeds, logs));
	SPI_finish();
}
