/*
 * insert.c
 *	  Write rows to their tables, as each table's owner.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "aggregate/apply.h"
#include "base/identity.h"
#include "base/query.h"
#include "catalog/triggers.h"
#include "dataset/bulk.h"
#include "dataset/insert.h"
#include "dataset/triggers.h"
#include "watch/sources.h"

#define MOST_ROWS 1000

static int
compare_numbers(int64 one, int64 other)
{
	return (one > other) - (one < other);
}

static int
compare_tables(const Row *one, const Row *other)
{
	return compare_numbers(one->table->listing.table.guard_id,
						   other->table->listing.table.guard_id);
}

static int
in_chain_order(const void *first, const void *second)
{
	const Row *one = first;
	const Row *other = second;
	int order = compare_numbers(one->block->height, other->block->height);

	if (order == 0)
		order = compare_numbers(one->place, other->place);
	return order ? order : compare_tables(one, other);
}

static int
by_table(const void *one, const void *other)
{
	int order = compare_tables(one, other);

	return order ? order : in_chain_order(one, other);
}

/* Up to a height, in the chain's order. */
Rows
rows_of_blocks(List *tables, List *blocks, int64 to)
{
	Rows rows = {0};
	ListCell *outer;
	ListCell *inner;

	foreach (outer, blocks)
	{
		const FetchedBlock *block = lfirst(outer);
		int first = rows.count;

		if (block->height > to)
			break;
		foreach (inner, tables)
		{
			EventTable *table = lfirst(inner);

			table->has_skipped |= table->dataset->emit(table, block, &rows) > 0;
		}
		if (list_length(tables) > 1 && rows.count > first)
			qsort(rows.rows + first, rows.count - first, sizeof(Row), in_chain_order);
	}
	return rows;
}

/* Store how many items the table has passed over in each of these blocks. */
void
note_skipped(EventTable *table, List *blocks, int64 from, int64 to)
{
	Int64List heights = {0};
	Int64List counts = {0};
	Rows rows = {0};
	ListCell *cell;

	foreach (cell, blocks)
	{
		const FetchedBlock *block = lfirst(cell);
		int skipped = block->height <= to ? table->dataset->emit(table, block, &rows) : 0;

		if (skipped == 0)
			continue;
		int64s_append(&heights, block->height);
		int64s_append(&counts, skipped);
	}
	private_run("SELECT reorg_guard.note_skipped($1, $2, $3, $4, $5)",
				SQL_ARGS(int64_arg(table->listing.table.guard_id), int64_arg(from),
						 int64_arg(to), int64s_arg(heights), int64s_arg(counts)),
				NULL, NULL);
}

static void
lock_at_once(Oid relid)
{
	if (!ConditionalLockRelationOid(relid, RowExclusiveLock))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("%s is locked", qualified_name(relid))));
}

/*
 * Those that get rows. It never waits, since other loaders would too. True if any has
 * triggers.
 */
bool
lock_tables(List *tables, Rows rows)
{
	bool has_triggers = false;
	ListCell *cell;

	foreach (cell, tables)
	{
		EventTable *table = lfirst(cell);
		Oid relid = table->listing.table.relid;
		Int64List aggregates;
		int row = 0;

		while (row < rows.count && rows.rows[row].table != table)
			row++;
		if (row == rows.count)
			continue;
		lock_at_once(relid);
		aggregates = aggregates_of(table->listing.table.guard_id);
		for (int i = 0; i < aggregates.count; i++)
			lock_at_once(aggregate_table(aggregates.items[i]));
		has_triggers |= may_have_triggers(relid);
	}
	return has_triggers;
}

/* Of the array that carries a column's values. There are no arrays of arrays. */
Oid
type_in_array(Oid column_type)
{
	return type_is_array(column_type) ? TEXTOID : column_type;
}

static Datum
column_array(Oid type, Datum *values, bool *nulls, int count)
{
	int lower_bound = 1;
	int16 length;
	bool by_value;
	char alignment;

	for (int i = 0; i < count && type != type_in_array(type); i++)
		if (!nulls[i])
			values[i] = CStringGetTextDatum(OidOutputFunctionCall(F_ARRAY_OUT, values[i]));
	type = type_in_array(type);
	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	return PointerGetDatum(construct_md_array(values, nulls, 1, &count, &lower_bound, type,
											  length, by_value, alignment));
}

/* How many of these rows are of the first one's table, and few enough for a statement. */
static int
run_length(const Row *rows, int count, bool whole_blocks)
{
	int length = 1;

	while (length < count && rows[length].table == rows->table &&
		   (length < MOST_ROWS ||
			(whole_blocks && rows[length].block == rows[length - 1].block)))
		length++;
	return length;
}

/*
 * Make an array for each column, from the first few rows, which are of one table. Returns
 * how many it took. It keeps the current memory context small, if that starts empty.
 */
int
rows_as_arrays(const Row *rows, int count, bool whole_blocks, Datum *arrays)
{
	const EventTable *table = rows->table;
	int width = list_length(table->columns.names);
	size_t most = run_length(rows, count, whole_blocks);
	Datum *values = palloc((most + 1) * width * sizeof(Datum));
	bool *nulls = palloc((most + 1) * width * sizeof(bool));
	Datum *row_values = values + most * width;
	bool *row_nulls = nulls + most * width;
	int taken = 0;

	do
	{
		row_fill(&rows[taken], taken > 0 ? &rows[taken - 1] : NULL, table->binary_hashes,
				 row_values, row_nulls);
		for (int i = 0; i < width; i++)
		{
			values[i * most + taken] = row_values[i];
			nulls[i * most + taken] = row_nulls[i];
		}
	} while ((size_t) ++taken < most &&
			 ((whole_blocks && rows[taken].block == rows[taken - 1].block) ||
			  statement_has_room()));

	for (int i = 0; i < width; i++)
		arrays[i] = column_array(list_nth_oid(table->columns.types, i), values + i * most,
								 nulls + i * most, taken);
	return taken;
}

static char *
insert_sql(const EventTable *table)
{
	StringInfoData names;
	StringInfoData arrays;

	initStringInfo(&names);
	initStringInfo(&arrays);
	for (int i = 0; i < list_length(table->columns.names); i++)
	{
		const char *name = list_nth(table->written, i);
		const char *comma = names.len > 0 ? ", " : "";

		if (name == NULL)
			continue;
		appendStringInfo(&names, "%s%s", comma, quote_identifier(name));
		appendStringInfo(&arrays, "%spg_catalog.unnest($%d)::%s", comma, i + 1,
						 format_type_be_qualified(list_nth_oid(table->columns.types, i)));
	}
	return psprintf("INSERT INTO %s (%s) SELECT %s",
					qualified_name(table->listing.table.relid), names.data, arrays.data);
}

/* It is kept until the table is renamed. */
static void
prepare_insert(EventTable *table)
{
	int width = list_length(table->columns.names);
	char *sql = insert_sql(table);
	Oid *types;
	SPIPlanPtr plan;

	if (table->insert_plan != NULL && strcmp(sql, table->insert_sql) == 0)
		return;
	table_close_plan(table);
	types = palloc(width * sizeof(Oid));
	for (int i = 0; i < width; i++)
		types[i] = get_array_type(type_in_array(list_nth_oid(table->columns.types, i)));
	plan = SPI_prepare_cursor(sql, width, types, CURSOR_OPT_GENERIC_PLAN);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\": %s", sql,
			 SPI_result_code_string(SPI_result));
	table->insert_sql = MemoryContextStrdup(GetMemoryChunkContext(table), sql);
	table->insert_plan = plan;
}

static int
insert_by_statement(const Row *rows, int count)
{
	EventTable *table = rows->table;
	Datum *arrays = palloc(list_length(table->columns.names) * sizeof(Datum));
	int taken = rows_as_arrays(rows, count, false, arrays);
	int status;

	prepare_insert(table);
	status = SPI_execute_plan(table->insert_plan, arrays, NULL, false, 0);
	if (status < 0)
		elog(ERROR, "could not insert events: %s", SPI_result_code_string(status));
	return taken;
}

/* A row that is not found under the values that it was given would be loaded again. */
static void
note_shaped(const EventTable *table)
{
	Int64List shaped = triggers_take_changes(table->written);

	for (int i = 0; i < shaped.count; i++)
		if (list_member_int(table->columns.looked_up, (int) shaped.items[i]))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("a trigger on %s has changed %s, by which its rows are found",
							qualified_name(table->listing.table.relid),
							key_column_name(table, (int) shaped.items[i]))));
	if (shaped.count > 0)
		private_run("SELECT reorg_guard.note_shaped($1, $2)",
					SQL_ARGS(int64_arg(table->listing.table.guard_id), int64s_arg(shaped)),
					NULL, NULL);
}

/* Returns how many of the rows it took. */
static int
insert_run(const Row *rows, int count)
{
	Placement table = rows->table->listing.table;
	Identity caller = become_table_owner(table.relid);
	int taken;

	triggers_note_table(table.guard_id);
	taken = insert_in_bulk(rows, run_length(rows, count, false));
	if (taken == 0)
		taken = insert_by_statement(rows, count);
	triggers_note_table(NO_GUARD);
	resume_identity(caller);
	note_shaped(rows->table);
	return taken;
}

/* They come in the chain's order. Only a trigger could tell if tables are taken in turn. */
void
insert_rows(Row *rows, int count, bool has_triggers)
{
	MemoryContext context;
	bool is_mixed = false;

	/* At commit they would run with the worker's rights, which PostgreSQL refuses. */
	if (has_triggers)
		query_run("SET CONSTRAINTS ALL IMMEDIATE", NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
	for (int i = 1; i < count && !is_mixed; i++)
		is_mixed = rows[i].table != rows->table;
	if (is_mixed && !has_triggers)
		qsort(rows, count, sizeof(Row), by_table);

	if (!has_triggers)
		sources_hold_back();
	SPI_connect();
	context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard rows",
									ALLOCSET_DEFAULT_SIZES);
	for (int done = 0; done < count; MemoryContextReset(context))
	{
		MemoryContextSwitchTo(context);
		done += insert_run(rows + done, count - done);
	}
	SPI_finish();
	sources_pass_on();
}
