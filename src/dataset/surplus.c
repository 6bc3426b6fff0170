/*
 * surplus.c
 *	  Take rows out of an event table that should not have been loaded.
 */
#include "postgres.h"

#include "base/identity.h"
#include "base/query.h"
#include "dataset/matching.h"
#include "dataset/surplus.h"
#include "dataset/watch_list.h"
#include "retract/delete.h"

const Occasion reloading = {OCCASION_REWIND, NULL, NO_HEIGHT};

/* "places" is the text of an array of concat(tableoid, ctid). The rows are archived. */
void
remove_rows(Guard *guard, Int64List heights, const char *places)
{
	Selection *selection = all_rows(guard, height_list(heights), reloading);

	selection->only = psprintf("pg_catalog.concat(tableoid, ctid) OPERATOR(pg_catalog.=) "
							   "ANY (%s::pg_catalog.text[])",
							   quote_literal_cstr(places));
	delete_rows(list_make1(selection));
	private_run("SELECT reorg_guard.note_surplus($1, $2)",
				SQL_ARGS(int64_arg(guard->id), heights_arg(heights)), NULL, NULL);
}

/* In any order. The place is the text of concat(tableoid, ctid). */
void
surplus_add(Surplus *surplus, int64 height, Datum place)
{
	MemoryContext caller = MemoryContextSwitchTo(surplus->context);

	if (surplus->heights.count == 0)
		initStringInfo(&surplus->places);
	int64s_append(&surplus->heights, height);
	appendStringInfo(&surplus->places, "%s\"%s\"", surplus->places.len > 0 ? "," : "",
					 TextDatumGetCString(place));
	MemoryContextSwitchTo(caller);
}

/* It is refused if their triggers have done what cannot be undone. */
void
surplus_remove(Surplus *surplus, const EventTable *table)
{
	int64 guard_id = table->listing.table.guard_id;
	Int64List heights;

	if (surplus->heights.count == 0)
		return;
	heights = private_int64s("SELECT DISTINCT unnest($1) ORDER BY 1",
							 SQL_ARGS(int64s_arg(surplus->heights)));
	private_run("SELECT reorg_guard.require_untied($1, $2)",
				SQL_ARGS(int64_arg(guard_id), int64_arg(heights.items[0])), NULL, NULL);
	remove_rows(guard_by_id(guard_id, LATEST), heights,
				psprintf("{%s}", surplus->places.data));
}

typedef struct Search
{
	const EventTable *table;
	const AddressSet *gone;
	Surplus surplus;
} Search;

/* It has its place, its height, and its watched columns. */
static void
take_if_unwanted(TupleTableSlot *row, void *arg)
{
	Search *self = arg;
	int64 height = DatumGetInt64(row->tts_values[1]);
	bool was_wanted = false;

	for (int i = 2; i < row->tts_nvalid; i++)
	{
		Spelling address =
			row_spelling(row->tts_values[i], row->tts_isnull[i],
						 TupleDescAttr(row->tts_tupleDescriptor, i)->atttypid);
		uint8 key[ABI_ADDRESS_BYTES];

		if (address.data == NULL)
			continue;
		if (address.binary || self->table->dataset->is_for_bitcoin)
			entry_key(self->table, address.data, address.length, key);
		else
			parse_address(address.data, address.length, key);
		if (addresses_contain(self->table->list, key, height))
			return;
		was_wanted |= addresses_contain(self->gone, key, height);
	}
	if (was_wanted)
		surplus_add(&self->surplus, height, row->tts_values[0]);
}

static SqlArg
as_the_table_spells(const EventTable *table, List *addresses)
{
	bool is_as_noted = table->binary_hashes || table->dataset->is_for_bitcoin;
	Oid type = list_nth_oid(table->columns.types, linitial_int(table->watch_on));
	ArrayBuildState *array = initArrayResult(type, CurrentMemoryContext, false);
	ListCell *cell;

	foreach (cell, addresses)
		accumArrayResult(array,
						 is_as_noted ? PointerGetDatum(lfirst(cell))
									 : abi_bytes_datum((uint8 *) VARDATA_ANY(lfirst(cell)),
													   ABI_ADDRESS_BYTES, false),
						 false, type, NULL);
	return built_array_arg(array);
}

/* Remove the rows that the entries in "gone" brought, and no other entry wants. */
void
remove_rows_of_entries(const EventTable *table, const AddressSet *gone, List *addresses)
{
	Guard *guard = guard_by_id(table->listing.table.guard_id, LATEST);
	const char *height = quote_identifier(guard->height_column);
	Search search = {table, gone, {CurrentMemoryContext}};
	int64 lowest = MAX_HEIGHT;
	char *columns = "";
	char *condition = "false";
	Identity caller;
	ListCell *cell;

	foreach (cell, gone->in_order)
		lowest = Min(lowest, ((Address *) lfirst(cell))->since);
	foreach (cell, table->watch_on)
	{
		const char *name = list_nth(table->written, lfirst_int(cell));

		/* Nothing then tells whose a row is. */
		if (name == NULL)
			return;
		columns = psprintf("%s, %s", columns, quote_identifier(name));
		condition = psprintf("%s OR %s OPERATOR(pg_catalog.=) ANY ($1)", condition,
							 quote_identifier(name));
	}
	caller = become_table_owner(guard->relid);
	query_run(
		psprintf(
			"SELECT pg_catalog.concat(tableoid, ctid), %1$s::pg_catalog.int8%2$s FROM %3$s"
			" WHERE %1$s OPERATOR(pg_catalog.>=) $2 AND (%4$s) ORDER BY %1$s FOR UPDATE",
			height, columns, guard_table_name(guard), condition),
		SQL_ARGS(as_the_table_spells(table, addresses), int64_arg(lowest)), QUERY_WRITE,
		take_if_unwanted, &search);
	resume_identity(caller);
	surplus_remove(&search.surplus, table);
}
