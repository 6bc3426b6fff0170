/*
 * events.c
 *	  The kind of table that has a row for each log of one event.
 *
 * Its spec has "event", and perhaps "addresses" and "matching", as reorg_load_events()
 * takes them.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "dataset/events.h"
#include "dataset/matching.h"
#include "dataset/table.h"

#define UNDECODED "undecoded"

typedef struct EventState
{
	AbiEvent *event;
	LogFilter filter;
} EventState;

/* Some nodes number logs within their transaction, so the key has its hash. */
static Columns
log_columns(bool binary_hashes)
{
	Columns columns = block_columns(binary_hashes);

	columns_add(&columns, "transaction_hash", type_of_hashes(binary_hashes), true);
	columns_add(&columns, "transaction_index", INT8OID, true);
	columns_add(&columns, "log_index", INT8OID, true);
	columns_add(&columns, "address", type_of_hashes(binary_hashes), true);
	columns.key =
		lappend_int(lappend_int(columns.key, COLUMN_LOG_INDEX), COLUMN_TRANSACTION_HASH);
	return columns;
}

static bool
is_taken(List *names, const char *name)
{
	return column_place(log_columns(false).names, name) >= 0 ||
		   strcmp(name, UNDECODED) == 0 || SystemAttributeByName(name) != NULL ||
		   column_place(names, name) >= 0;
}

static char *
as_identifier(const char *name)
{
	return pnstrdup(name, pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 1));
}

/* The column of each argument. Those that can keep their own name choose first. */
List *
argument_columns(const AbiEvent *event)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, event->fields)
	{
		const AbiField *field = lfirst(cell);
		char *name = field->name ? as_identifier(field->name) : NULL;

		names = lappend(names, name && !is_taken(names, name) ? name : NULL);
	}
	foreach (cell, names)
	{
		int place = foreach_current_index(cell);
		const AbiField *field = list_nth(event->fields, place);
		char *name = field->name ? as_identifier(psprintf("arg_%s", field->name)) : NULL;

		if (lfirst(cell) != NULL)
			continue;
		if (name == NULL || is_taken(names, name))
			name = psprintf("arg_%d", place + 1);
		while (is_taken(names, name))
			name = psprintf("arg_%s", name);
		lfirst(cell) = name;
	}
	return names;
}

Columns
event_columns(const AbiEvent *event, bool binary_hashes)
{
	Columns columns = log_columns(binary_hashes);
	List *names = argument_columns(event);
	ListCell *name;
	ListCell *field;

	forboth (name, names, field, event->fields)
		columns_add(&columns, lfirst(name), abi_column_type(lfirst(field), binary_hashes),
					false);
	columns_add(&columns, UNDECODED, JSONBOID, false);
	return columns;
}

static JsonbValue *
member_of(Jsonb *spec, const char *name)
{
	return getKeyJsonValueFromContainer(&spec->root, name, (int) strlen(name), NULL);
}

static void
read_events(EventTable *table, Jsonb *spec)
{
	EventState *state = table->state = palloc(sizeof(EventState));
	JsonbValue *event = member_of(spec, "event");
	JsonbValue *addresses = member_of(spec, "addresses");
	JsonbValue *matching = member_of(spec, "matching");

	state->event = abi_parse_event(pnstrdup(event->val.string.val, event->val.string.len));
	state->filter =
		event_filter(state->event, matching ? JsonbValueToJsonb(matching) : NULL);
	state->filter.addresses =
		addresses ? addresses_from_json(addresses->val.binary.data) : table->children;
	state->filter.grows = table->inner_factory != NULL;
	state->filter.from_height = table->listing.start_height;
	table->columns = event_columns(state->event, table->binary_hashes);
}

static List *
declare_events(const EventTable *table, List *needs, const void *owner)
{
	return needs_add(needs, &((EventState *) table->state)->filter, owner);
}

/* A row's number is its log's index. It is raised if its transaction has had that one. */
static int
emit_events(EventTable *table, const Block *block, Rows *rows)
{
	const EventState *state = table->state;
	const Log *last = NULL;
	int64 index = 0;
	int skipped = 0;
	ListCell *cell;

	foreach (cell, block->logs)
	{
		const Log *log = lfirst(cell);

		if (!filter_matches(&state->filter, log, block->height))
			continue;

		/* Another event may share the signature, as ERC-721's Transfer does ERC-20's. */
		if (log->topic_count != state->event->topic_count)
		{
			skipped++;
			continue;
		}
		index = last != NULL && log->index <= index &&
						memcmp(last->transaction_hash, log->transaction_hash, ABI_WORD) == 0
					? index + 1
					: log->index;
		last = log;
		rows_add(rows, (Row){table, block, log, index, foreach_current_index(cell)});
	}
	return skipped;
}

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
fill_event(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const EventState *state = row->table->state;
	const Log *log = row->item;
	int last = list_length(row->table->columns.names) - 1;

	values[COLUMN_TRANSACTION_HASH] =
		abi_bytes_datum(log->transaction_hash, ABI_WORD, binary);
	values[COLUMN_TRANSACTION_INDEX] = Int64GetDatum(log->transaction_index);
	values[COLUMN_LOG_INDEX] = Int64GetDatum(row->number);
	values[COLUMN_ADDRESS] = abi_bytes_datum(log->address, ABI_ADDRESS_BYTES, binary);
	isnull[last] = abi_decode_log(state->event, log->topics, log->data, log->length, binary,
								  values + LOG_COLUMNS, isnull + LOG_COLUMNS);
	values[last] = isnull[last] ? (Datum) 0 : undecoded_log(log);
}

const Dataset events_dataset = {"events", read_events, declare_events, emit_events,
								fill_event};
