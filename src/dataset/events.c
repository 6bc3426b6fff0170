/*
 * events.c
 *	  The kind of table that has a row for each log of one event.
 *
 * Its spec has what reorg_load_events() takes. For an anonymous event it may also have
 * "other_events": the signatures of those that its contracts emit too.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "dataset/events.h"
#include "dataset/fields.h"
#include "dataset/matching.h"
#include "dataset/spec.h"
#include "dataset/table.h"
#include "dataset/watch_list.h"

typedef struct EventState
{
	AbiEvent *event;
	List *filters; /* a log must match any */
	List *others;  /* the hashes of other events */
	List *fields;  /* of its transaction */
	int parts;
	PartsWish wish;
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

static Columns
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

static bool
matches(const EventState *state, const Log *log, int64 height)
{
	ListCell *cell;

	foreach (cell, state->filters)
		if (filter_matches(lfirst(cell), log, height))
			return true;
	return false;
}

static int
parts_for_logs(const void *arg, const FetchedBlock *block)
{
	const EventState *state = arg;
	ListCell *cell;

	foreach (cell, block->logs)
		if (matches(state, lfirst(cell), block->height))
			return state->parts;
	return 0;
}

static void
read_fields(EventTable *table, EventState *state, Jsonb *spec)
{
	List *names = spec_strings(spec, "transaction_columns");
	ListCell *cell;

	table->filled_from = names ? list_length(table->columns.names) : 0;
	foreach (cell, names)
	{
		Field field = field_for_logs(lfirst(cell));

		state->fields = lappend_int(state->fields, (int) field);
		state->parts |= field_parts(field);
		field_add_column(&table->columns, field, "transaction_", table->binary_hashes);
	}
	state->wish = (PartsWish){table->listing.start_height, 0, parts_for_logs, state};
}

/* The places of the columns that a node can select logs by. */
List *
watchable_columns(const AbiEvent *event)
{
	List *places = list_make1_int(COLUMN_ADDRESS);
	ListCell *cell;

	foreach (cell, event->fields)
		if (((AbiField *) lfirst(cell))->indexed &&
			((AbiField *) lfirst(cell))->type->kind == ABI_ADDRESS)
			places = lappend_int(places, LOG_COLUMNS + foreach_current_index(cell));
	return places;
}

static LogFilter *
filter_on(const EventTable *table, LogFilter base, int column)
{
	const EventState *state = table->state;
	LogFilter *filter = palloc(sizeof(LogFilter));

	*filter = base;
	if (column == COLUMN_ADDRESS && base.addresses != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("the contracts are given both by a watch list and by %s",
					table->children ? "a factory" : "addresses"),
			 errhint("Leave out one of the two, or name indexed arguments in watch_on.")));
	if (column == COLUMN_ADDRESS)
		filter->addresses = table->list;
	else if (column != NO_COLUMN)
	{
		filter->list = table->list;
		filter->list_topic =
			((AbiField *) list_nth(state->event->fields, column - LOG_COLUMNS))->topic;
	}
	if (state->event->is_anonymous && filter->addresses == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("anonymous events are not supported for any contract"),
				 errhint("Their logs have no signature to be known by, so give their "
						 "contracts: as addresses, a factory or a watch list.")));
	return filter;
}

static void
read_events(EventTable *table, Jsonb *spec)
{
	EventState *state = table->state = palloc0(sizeof(EventState));
	JsonbValue *matching = spec_member(spec, "matching");
	AddressSet *addresses = addresses_from_list(spec_strings(spec, "addresses"));
	LogFilter base;
	ListCell *cell;

	state->event = abi_parse_event(spec_string(spec, "event"));
	state->others = spec_strings(spec, "other_events");
	foreach (cell, state->others)
	{
		const char *signature = lfirst(cell);

		lfirst(cell) = palloc(KECCAK256_BYTES);
		keccak256(signature, strlen(signature), lfirst(cell));
	}
	base = event_filter(state->event, matching ? JsonbValueToJsonb(matching) : NULL);
	base.addresses = addresses ? addresses : table->children;
	base.grows = table->inner_factory != NULL;
	base.from_height = table->listing.start_height;
	table->columns = event_columns(state->event, table->binary_hashes);
	read_fields(table, state, spec);
	read_watch_on(table, spec, watchable_columns(state->event),
				  list_make1_int(COLUMN_ADDRESS));
	foreach (cell, table->watch_on)
		state->filters = lappend(state->filters, filter_on(table, base, lfirst_int(cell)));
	if (state->filters == NIL)
		state->filters = list_make1(filter_on(table, base, NO_COLUMN));
}

static List *
declare_events(const EventTable *table, List *needs, const void *owner)
{
	const EventState *state = table->state;
	ListCell *cell;

	foreach (cell, state->filters)
		needs = needs_add(needs, lfirst(cell), owner);
	return state->parts != 0 ? needs_add_wish(needs, &state->wish, owner) : needs;
}

/* An anonymous event is known only by its shape. */
static bool
is_of_the_event(const EventState *state, const Log *log)
{
	const AbiEvent *event = state->event;
	bool may_be_longer = false;
	ListCell *cell;

	if (!event->is_anonymous)
		return log->topic_count > 0 &&
			   memcmp(log->topics[0], event->signature_hash, ABI_WORD) == 0;
	foreach (cell, log->topic_count > 0 ? state->others : NIL)
		if (memcmp(log->topics[0], lfirst(cell), ABI_WORD) == 0)
			return false;
	foreach (cell, event->fields)
		may_be_longer |= ((AbiField *) lfirst(cell))->type->dynamic &&
						 !((AbiField *) lfirst(cell))->indexed;
	return log->topic_count == event->topic_count &&
		   (log->length == event->heads_size ||
			(may_be_longer && log->length > event->heads_size));
}

/* A row's number is its log's index. It is raised if its transaction has had that one. */
static int
emit_events(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	const EventState *state = table->state;
	const Log *last = NULL;
	int64 index = 0;
	int skipped = 0;
	ListCell *cell;

	foreach (cell, block->logs)
	{
		const Log *log = lfirst(cell);
		bool is_stranger = !matches(state, log, block->height);

		if ((is_stranger && !table->takes_all) || !is_of_the_event(state, log))
			continue;

		/* Another event may share the signature, as ERC-721's Transfer does ERC-20's. */
		if (log->topic_count != state->event->topic_count)
		{
			skipped += !is_stranger;
			continue;
		}
		index = last != NULL && log->index <= index &&
						memcmp(last->transaction_hash, log->transaction_hash, ABI_WORD) == 0
					? index + 1
					: log->index;
		last = log;
		rows_add(rows,
				 (Row){table, block, log, index, foreach_current_index(cell), is_stranger});
	}
	return skipped;
}

static Datum
undecoded_log(const Log *log)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"topics\":[");
	for (int i = 0; i < log->topic_count; i++)
	{
		appendStringInfoString(&json, i == 0 ? "" : ",");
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
	const Contents *contents = row->block->contents;
	int last = LOG_COLUMNS + list_length(state->event->fields);
	Facts facts = {.log = log};

	values[COLUMN_TRANSACTION_HASH] =
		abi_bytes_datum(log->transaction_hash, ABI_WORD, binary);
	values[COLUMN_TRANSACTION_INDEX] = Int64GetDatum(log->transaction_index);
	values[COLUMN_LOG_INDEX] = Int64GetDatum(row->number);
	values[COLUMN_ADDRESS] = abi_bytes_datum(log->address, ABI_ADDRESS_BYTES, binary);
	isnull[last] = abi_decode_log(state->event, log->topics, log->data, log->length, binary,
								  values + LOG_COLUMNS, isnull + LOG_COLUMNS);
	values[last] = isnull[last] ? (Datum) 0 : undecoded_log(log);

	if (state->fields != NIL && contents != NULL)
		facts = (Facts){
			contents_transaction(contents, log->transaction_index, log->transaction_hash),
			contents_receipt(contents, log->transaction_index, log->transaction_hash), log};
	for (int i = 0; i < list_length(state->fields); i++)
		field_fill(list_nth_int(state->fields, i), facts, binary, &values[last + 1 + i],
				   &isnull[last + 1 + i]);
}

static bool
has_all_logs(const FetchedBlock *block)
{
	return block->has_receipts;
}

const Dataset events_dataset = {
	"events",	 ",start_height,addresses,matching,watch,watch_on,transaction_columns,",
	read_events, declare_events,
	emit_events, fill_event,
	has_all_logs};
