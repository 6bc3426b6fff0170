/*
 * table.c
 *	  An event table, and what its kind knows about it.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/query.h"
#include "dataset/spec.h"
#include "dataset/table.h"
#include "dataset/watch_list.h"
#include "fetch/bitcoin.h"
#include "node/http.h"

#define FIRST_CAPACITY 16
#define MOST_STATEMENT_BYTES (4 * MEGABYTE)

/* The columns of reorg_guard.event_table. */
enum
{
	COL_CHAIN_ID,
	COL_GUARD_ID,
	COL_REVISION,
	COL_START_HEIGHT,
	COL_FACTORY_ID,
	COL_FACTORY_PLACE,
	COL_CONTRACTS_BELOW,
	COL_SOURCE_ID,
	COL_WATCH,
	COL_STOPPED,
	COL_BINARY_HASHES,
	COL_LOADER,
	COL_KIND,
	COL_SPEC
};

static const Dataset *const datasets[] = {&events_dataset,		 &blocks_dataset,
										  &transactions_dataset, &transfers_dataset,
										  &calls_dataset,		 &outputs_dataset};

bool
chain_can_load_events(const FollowSettings *settings)
{
	return settings != NULL &&
		   (strcmp(settings->protocol, "evm") == 0 || is_bitcoin(settings));
}

static Placement
placement_of(int64 guard_id)
{
	Guard *guard = guard_id >= 0 ? guard_read(guard_id, LATEST) : NULL;

	return guard && guard->active ? (Placement){guard_id, guard->relid, guard->loader_id}
								  : (Placement){guard_id, InvalidOid, NO_LOADER};
}

static Listing
listing_of(const StoreScan *scan)
{
	return (Listing){placement_of(column_int64(scan, COL_GUARD_ID)),
					 placement_of(column_int64(scan, COL_FACTORY_ID)),
					 placement_of(column_int64(scan, COL_SOURCE_ID)),
					 column_is_null(scan, COL_WATCH)
						 ? InvalidOid
						 : DatumGetObjectId(column_datum(scan, COL_WATCH)),
					 column_int64(scan, COL_REVISION),
					 column_int64(scan, COL_START_HEIGHT),
					 column_string(scan, COL_LOADER)};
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

		*listing = listing_of(&scan);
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
		   placements_equal(one->source, other->source) && one->watch == other->watch &&
		   one->revision == other->revision && one->start_height == other->start_height &&
		   one->is_factory == other->is_factory;
}

const Dataset *
dataset_of_kind(const char *kind)
{
	for (size_t i = 0; i < lengthof(datasets); i++)
		if (strcmp(datasets[i]->kind, kind) == 0)
			return datasets[i];
	elog(ERROR, "unknown kind of event table \"%s\"", kind);
}

static bool
find_table(StoreScan *scan, int64 chain_id, int64 guard_id)
{
	scan_begin(scan, EVENT_TABLE_BY_CHAIN, LATEST);
	scan_where(scan, 1, BTEqualStrategyNumber, chain_id);
	scan_where(scan, 2, BTEqualStrategyNumber, guard_id);
	return scan_next(scan, ForwardScanDirection);
}

/* The table's kind, if that is its watch list. Otherwise NULL. */
const Dataset *
dataset_watching(int64 chain_id, int64 guard_id, Oid list)
{
	const Dataset *dataset = NULL;
	StoreScan scan;

	if (find_table(&scan, chain_id, guard_id) && listing_of(&scan).watch == list)
		dataset = dataset_of_kind(column_string(&scan, COL_KIND));
	scan_end(&scan);
	return dataset;
}

/* What a table is read for. */
typedef struct Reader
{
	int64 chain_id;
	List *older_tables;
	bool is_behind;
} Reader;

static EventTable *
older_table(const Reader *reader, Placement wanted)
{
	ListCell *cell;

	foreach (cell, reader->older_tables)
		if (((EventTable *) lfirst(cell))->listing.table.guard_id == wanted.guard_id)
			return lfirst(cell);
	return NULL;
}

static void
read_factory(EventTable *table, const StoreScan *scan, const Reader *reader, Jsonb *spec)
{
	table->factory_column = NO_COLUMN;
	if (column_is_null(scan, COL_FACTORY_PLACE))
		return;
	table->factory_column = (int) column_int64(scan, COL_FACTORY_PLACE) - 1;
	table->factory_path = spec_strings(spec, "factory_path");
	table->children = addresses_create();
	table->inner_factory = older_table(reader, table->listing.factory);
}

/* Tables that are loaded together share one. */
static AddressSet *
list_for(const EventTable *table, const Reader *reader)
{
	ListCell *cell;

	foreach (cell, reader->older_tables)
		if (((EventTable *) lfirst(cell))->listing.watch == table->listing.watch)
			return ((EventTable *) lfirst(cell))->list;
	return addresses_create();
}

/* NOLINTBEGIN(misc-no-recursion): a source is older than its table of calls */

/* "changes" replace parts of its spec, and may be NULL. It is NULL if it is gone. */
static EventTable *
read_table(const Reader *reader, int64 guard_id, Jsonb *changes)
{
	EventTable *table = NULL;
	Jsonb *spec = NULL;
	StoreScan scan;

	if (find_table(&scan, reader->chain_id, guard_id))
	{
		spec = column_copy(&scan, COL_SPEC);
		table = palloc(sizeof(EventTable));
		*table =
			(EventTable){listing_of(&scan), dataset_of_kind(column_string(&scan, COL_KIND)),
						 .binary_hashes = column_bool(&scan, COL_BINARY_HASHES),
						 .is_behind = reader->is_behind};
		read_factory(table, &scan, reader, spec);
	}
	scan_end(&scan);
	if (table == NULL)
		return NULL;
	if (changes != NULL)
		spec = DatumGetJsonbP(DirectFunctionCall2(jsonb_concat, JsonbPGetDatum(spec),
												  JsonbPGetDatum(changes)));
	if (OidIsValid(table->listing.watch))
		table->list = list_for(table, reader);
	table->source = older_table(reader, table->listing.source);
	table->has_own_source =
		table->source == NULL && table->listing.source.guard_id != NO_GUARD;
	if (table->has_own_source &&
		(table->source = read_table(&(Reader){reader->chain_id, .is_behind = true},
									table->listing.source.guard_id, NULL)) == NULL)
		elog(ERROR, "the source of event table %u has gone", table->listing.table.relid);
	table->has_narrowed = table->list != NULL || spec_flag(spec, "has_narrowed") ||
						  (table->source && table->source->has_narrowed);
	table->is_list_of_history = spec_flag(spec, "entries");
	table->dataset->read(table, spec);
	table->written = written_columns(guard_id);
	pfree(spec);
	return table;
}

/* The table whose needs it declares: itself, unless it has a copy of its source. */
EventTable *
root_source(EventTable *table)
{
	while (table->has_own_source)
		table = table->source;
	return table;
}

/* Whether the blocks that are fetched for it may call for more. */
bool
table_discovers(const EventTable *table)
{
	return table->inner_factory != NULL || table->dataset->discover != NULL;
}

void
table_discover(EventTable *table, List *blocks, int64 from)
{
	if (table->has_own_source)
		table_discover(table->source, blocks, from);
	if (table->dataset->discover != NULL)
		table->dataset->discover(table, blocks, from);
}

/* NOLINTEND(misc-no-recursion) */

/* "older_tables" are those that are loaded together with it. NULL if it is gone. */
EventTable *
table_read(int64 chain_id, const Listing *listing, List *older_tables, int64 reload_id)
{
	char *changes =
		reload_id == NO_RELOAD
			? NULL
			: private_string("SELECT spec::text FROM reorg_guard.reloading WHERE id = $1",
							 SQL_ARGS(int64_arg(reload_id)));
	EventTable *table =
		read_table(&(Reader){chain_id, older_tables, reload_id != NO_RELOAD},
				   listing->table.guard_id, changes ? spec_from_text(changes) : NULL);

	if (table != NULL)
		table->listing.is_factory = listing->is_factory;
	return table;
}

/* For what a user asks about it. Raises an error unless it is an event table. */
EventTable *
table_describe(Oid relid)
{
	Int64List ids = private_int64s(
		"SELECT unnest(ARRAY[chain_id, guard_id]) FROM reorg_guard.event_table_of($1)",
		SQL_ARGS(oid_arg(relid)));
	EventTable *table = read_table(&(Reader){ids.items[0]}, ids.items[1], NULL);

	if (table == NULL)
		elog(ERROR, "event table %u has gone", relid);
	return table;
}

/* Quoted. Raises an error if it was dropped. */
const char *
key_column_name(const EventTable *table, int place)
{
	if (list_nth(table->written, place) == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("%s has dropped its column \"%s\", which tells its rows apart",
						qualified_name(table->listing.table.relid),
						(char *) list_nth(table->columns.names, place))));
	return quote_identifier(list_nth(table->written, place));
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

/* For a kind whose state begins with a PartsWish. */
List *
declare_wish(const EventTable *table, List *needs, const void *owner)
{
	return needs_add_wish(needs, table->state, owner);
}

/* False too below the table's start, where others may have asked for them. */
bool
block_has(const EventTable *table, const FetchedBlock *block, int parts)
{
	return block->height >= table->listing.start_height && block->contents != NULL &&
		   (block->contents->parts & parts) == parts;
}

/* As its chain spells a hash. */
Datum
hex_or_bytes(const EventTable *table, const uint8 *bytes, size_t length, bool binary_hashes)
{
	Datum value = abi_bytes_datum(bytes, length, binary_hashes);

	if (binary_hashes || !table->dataset->is_for_bitcoin)
		return value;
	return PointerGetDatum(cstring_to_text_with_len(
		VARDATA(DatumGetPointer(value)) + strlen("0x"), (int) (2 * length)));
}

void
fill_number(Word word, Datum *value, bool *isnull)
{
	*isnull = !word.is_there;
	*value = word.is_there ? abi_number_datum(word.bytes) : (Datum) 0;
}

void
fill_address(Word word, bool binary_hashes, Datum *value, bool *isnull)
{
	*isnull = !word.is_there;
	*value = word.is_there ? abi_bytes_datum(word.bytes, ABI_ADDRESS_BYTES, binary_hashes)
						   : (Datum) 0;
}

/*
 * A value for each of its table's columns. "previous" is the row that they have, or NULL.
 */
void
row_fill(const Row *row, const Row *previous, bool binary_hashes, Datum *values,
		 bool *isnull)
{
	const FetchedBlock *block = row->block;

	memset(isnull, false, list_length(row->table->columns.names));
	values[COLUMN_BLOCK_NUMBER] = Int64GetDatum(block->height);
	if (previous == NULL || previous->block != block)
		values[COLUMN_BLOCK_HASH] =
			hex_or_bytes(row->table, block->hash, ABI_WORD, binary_hashes);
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
