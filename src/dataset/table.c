/*
 * table.c
 *	  An event table, and what its kind knows about it.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "dataset/table.h"
#include "node/http.h"

#define FIRST_CAPACITY 16
#define MOST_STATEMENT_BYTES (4 * MEGABYTE)

enum
{
	COL_CHAIN_ID,
	COL_GUARD_ID,
	COL_REVISION,
	COL_START_HEIGHT,
	COL_FACTORY_ID,
	COL_FACTORY_PLACE,
	COL_CONTRACTS_BELOW,
	COL_STOPPED,
	COL_BINARY_HASHES,
	COL_LOADER,
	COL_KIND,
	COL_SPEC
};

static const Dataset *const datasets[] = {&events_dataset};

bool
chain_can_load_events(const FollowSettings *settings)
{
	return settings != NULL && strcmp(settings->protocol, "evm") == 0;
}

static Placement
placement_of(int64 guard_id)
{
	Guard *guard = guard_id >= 0 ? guard_read(guard_id, LATEST) : NULL;

	return guard && guard->active ? (Placement){guard_id, guard->relid, guard->loader_id}
								  : (Placement){guard_id, InvalidOid, NO_LOADER};
}

/* Of those that are not stopped, oldest first. So a factory comes before its children. */
List *
listings_read(int64 chain_id)
{
	List *listings = NIL;
	Int64List factories = {0};
	StoreScan scan;
	ListCell *cell;

	scan_begin(&scan, EVENT_TABLE_BY_CHAIN, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, chain_id);
	while (scan_next(&scan, ForwardScanDirection))
	{
		Listing *listing = palloc(sizeof(Listing));

		*listing = (Listing){placement_of(column_int64(&scan, COL_GUARD_ID)),
							 placement_of(column_int64(&scan, COL_FACTORY_ID)),
							 column_int64(&scan, COL_REVISION),
							 column_int64(&scan, COL_START_HEIGHT),
							 column_string(&scan, COL_LOADER)};
		if (!int64s_contain(factories, listing->factory.guard_id))
			int64s_append(&factories, listing->factory.guard_id);
		if (!column_bool(&scan, COL_STOPPED) && listing->table.loader_id != NO_LOADER)
			listings = lappend(listings, listing);
	}
	scan_end(&scan);
	foreach (cell, listings)
	{
		Listing *listing = lfirst(cell);

		listing->is_factory = int64s_contain(factories, listing->table.guard_id);
	}
	return listings;
}

static bool
placements_equal(Placement one, Placement other)
{
	return one.guard_id == other.guard_id && one.relid == other.relid &&
		   one.loader_id == other.loader_id;
}

bool
listings_equal(const Listing *one, const Listing *other)
{
	return placements_equal(one->table, other->table) &&
		   placements_equal(one->factory, other->factory) &&
		   one->revision == other->revision && one->start_height == other->start_height &&
		   one->is_factory == other->is_factory;
}

static const Dataset *
dataset_of_kind(const char *kind)
{
	for (size_t i = 0; i < lengthof(datasets); i++)
		if (strcmp(datasets[i]->kind, kind) == 0)
			return datasets[i];
	elog(ERROR, "unknown kind of event table \"%s\"", kind);
}

static void
read_factory(EventTable *table, const StoreScan *scan, List *older_tables)
{
	ListCell *cell;

	table->factory_column = NO_COLUMN;
	if (column_is_null(scan, COL_FACTORY_PLACE))
		return;
	table->factory_column = (int) column_int64(scan, COL_FACTORY_PLACE) - 1;
	table->children = addresses_create();
	foreach (cell, older_tables)
		if (((EventTable *) lfirst(cell))->listing.table.guard_id ==
			table->listing.factory.guard_id)
			table->inner_factory = lfirst(cell);
}

/* "older_tables" are those that are loaded together with it. NULL if it is gone. */
EventTable *
table_read(int64 chain_id, const Listing *listing, List *older_tables)
{
	EventTable *table = NULL;
	StoreScan scan;

	scan_begin(&scan, EVENT_TABLE_BY_CHAIN, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, chain_id);
	scan_where(&scan, 2, BTEqualStrategyNumber, listing->table.guard_id);
	if (scan_next(&scan, ForwardScanDirection))
	{
		Jsonb *spec = column_copy(&scan, COL_SPEC);

		table = palloc0(sizeof(EventTable));
		table->listing = *listing;
		table->listing.wanted_loader = pstrdup(listing->wanted_loader);
		table->dataset = dataset_of_kind(column_string(&scan, COL_KIND));
		table->binary_hashes = column_bool(&scan, COL_BINARY_HASHES);
		read_factory(table, &scan, older_tables);
		table->dataset->read(table, spec);
		pfree(spec);
	}
	scan_end(&scan);
	if (table != NULL)
		table->written = written_columns(listing->table.guard_id);
	return table;
}

/* Its memory context does not hold the plan. */
void
table_close_plan(EventTable *table)
{
	if (table->insert_plan != NULL)
	{
		SPI_freeplan(table->insert_plan);
		pfree(table->insert_sql);
	}
	table->insert_plan = NULL;
}

void
rows_add(Rows *rows, Row row)
{
	if (rows->count == rows->capacity)
	{
		rows->capacity = Max(2 * rows->capacity, FIRST_CAPACITY);
		rows->rows = rows->rows ? repalloc(rows->rows, rows->capacity * sizeof(Row))
								: palloc(rows->capacity * sizeof(Row));
	}
	rows->rows[rows->count++] = row;
}

/*
 * A value for each of its table's columns. "previous" is the row that they have, or NULL.
 */
void
row_fill(const Row *row, const Row *previous, bool binary_hashes, Datum *values,
		 bool *isnull)
{
	const Block *block = row->block;

	memset(isnull, false, list_length(row->table->columns.names));
	values[COLUMN_BLOCK_NUMBER] = Int64GetDatum(block->height);
	if (previous == NULL || previous->block != block)
		values[COLUMN_BLOCK_HASH] = abi_bytes_datum(block->hash, ABI_WORD, binary_hashes);
	values[COLUMN_BLOCK_TIME] = TimestampTzGetDatum(block->time);
	isnull[COLUMN_BLOCK_TIME] = !block->has_time;
	row->table->dataset->fill(row, binary_hashes, values, isnull);
}

/* The current memory context holds the values of one statement, and a value may be vast. */
bool
statement_has_room(void)
{
	return MemoryContextMemAllocated(CurrentMemoryContext, false) < MOST_STATEMENT_BYTES;
}
