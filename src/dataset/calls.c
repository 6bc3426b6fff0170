/*
 * calls.c
 *	  The kind of table that has what contracts answer to calls.
 *
 * It has a row for each subject that subjects.c finds in its source, and a column for each
 * output of each function.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/json.h"
#include "utils/memutils.h"

#include "base/identity.h"
#include "base/query.h"
#include "dataset/spec.h"
#include "dataset/subjects.h"

#define SELECTOR_BYTES 4

static int
source_column(const EventTable *source, const char *name, Oid type)
{
	int place = column_place(source->columns.names, name);
	Oid has;

	place = place != NO_COLUMN ? place : column_place(source->written, name);
	if (place == NO_COLUMN)
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_COLUMN),
			 errmsg("source %s has no column \"%s\"",
					qualified_name(source->listing.table.relid), name),
			 errhint("Contracts and arguments are taken from its columns, which are %s.",
					 quoted_list(source->columns.names))));
	has = list_nth_oid(source->columns.types, place);
	if (type != (has == BYTEAOID ? TEXTOID : has == INT8OID ? NUMERICOID : has))
		ereport(ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("column \"%s\" of the source is of type %s, which does not fit",
						name, format_type_be(has)),
				 errhint("Name each argument after a column that has such values.")));
	return place;
}

static int
argument_place(const CallsState *state, const char *name)
{
	for (int i = 0; i < list_length(state->arguments.fields); i++)
		if (strcmp(((AbiField *) list_nth(state->arguments.fields, i))->name, name) == 0)
			return i;
	return NO_COLUMN;
}

static void
add_argument(EventTable *table, const AbiFunction *function, const AbiField *field)
{
	CallsState *state = table->state;
	int place = field->name ? argument_place(state, field->name) : NO_COLUMN;
	const AbiType *type =
		place == NO_COLUMN ? field->type
						   : ((AbiField *) list_nth(state->arguments.fields, place))->type;
	AbiField *own;

	if (field->name == NULL || field->type->size == 0 || type->kind != field->type->kind ||
		type->size != field->type->size)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot fill in an argument of %s", function->call->name),
						errhint("Each needs the name of a column of the source, and one "
								"type in all functions. "
								"That must be an address, a number, bool or bytesN.")));
	if (place != NO_COLUMN)
		return;
	own = palloc(sizeof(AbiField));
	*own = *field;
	own->head = state->arguments.heads_size;
	state->arguments.heads_size += ABI_WORD;
	state->arguments.fields = lappend(state->arguments.fields, own);
	state->sources =
		lappend_int(state->sources, source_column(table->source, field->name,
												  abi_column_type(field, false)));
	columns_add(&table->columns, as_identifier(field->name),
				abi_column_type(field, table->binary_hashes), true);
}

static void
add_outputs(EventTable *table, const AbiFunction *function)
{
	List *fields = function->result->fields;

	for (int i = 0; i < list_length(fields); i++)
	{
		const AbiField *field = list_nth(fields, i);
		const char *name = field->name ? field->name
						   : list_length(fields) == 1
							   ? function->call->name
							   : psprintf("%s_%d", function->call->name, i + 1);

		columns_add(&table->columns, as_identifier(name),
					abi_column_type(field, table->binary_hashes), false);
	}
}

static void
read_calls(EventTable *table, Jsonb *spec)
{
	CallsState *state = table->state = palloc0(sizeof(CallsState));
	List *contracts = spec_strings(spec, "contract_columns");
	Columns *columns = &table->columns;
	ListCell *outer;
	ListCell *inner;

	state->every_block = spec_flag(spec, "every_block");
	state->at_head = spec_flag(spec, "at_head");
	if (state->every_block && state->at_head)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("every_block and at_head do not go together"),
						errhint("at_head is for what does not change, and would give each "
								"block the newest value.")));
	foreach (outer, contracts ? contracts : (contracts = list_make1("address")))
		state->contracts = lappend_int(
			state->contracts, source_column(table->source, lfirst(outer), TEXTOID));
	*columns = block_columns(table->binary_hashes);
	columns_add(columns, "address", type_of_hashes(table->binary_hashes), true);
	state->functions = spec_strings(spec, "functions");
	foreach (outer, state->functions)
	{
		AbiFunction *function = lfirst(outer) = abi_parse_function(lfirst(outer));

		foreach (inner, function->call->fields)
			add_argument(table, function, lfirst(inner));
	}
	for (int i = COLUMN_CONTRACT; i < list_length(columns->names); i++)
		columns->key = lappend_int(columns->key, i);
	columns->looked_up = state->every_block ? NIL : list_copy_tail(columns->key, 1);
	foreach (outer, state->functions)
		add_outputs(table, lfirst(outer));
	columns_add(columns, UNDECODED, JSONBOID, false);
}

static List *
declare_calls(const EventTable *table, List *needs, const void *owner)
{
	return table->has_own_source
			   ? table->source->dataset->declare(table->source, needs, owner)
			   : needs;
}

static Reading *
reading_for(const Naming *naming, const AbiFunction *function)
{
	const CallsState *state = naming->table->state;
	Reading *reading = palloc0(sizeof(Reading));
	size_t size = VARHDRSZ + SELECTOR_BYTES + function->call->heads_size;
	char *question;
	ListCell *cell;

	memcpy(reading->contract, naming->subject + ABI_WORD - ABI_ADDRESS_BYTES,
		   ABI_ADDRESS_BYTES);
	reading->at_head = state->at_head;
	reading->question = palloc(size);
	SET_VARSIZE(reading->question, size);
	question =
		memcpy(VARDATA(reading->question), function->call->signature_hash, SELECTOR_BYTES);
	foreach (cell, function->call->fields)
	{
		const AbiField *field = lfirst(cell);

		memcpy(question + SELECTOR_BYTES + field->head,
			   naming->subject +
				   (size_t) (1 + argument_place(state, field->name)) * ABI_WORD,
			   ABI_WORD);
	}
	return reading;
}

/* If its block already has it, that one is to be a row again, with the answers it has. */
static bool
revive_noted(const Naming *naming)
{
	ListCell *cell;

	foreach (cell, naming->block->notes)
	{
		Naming *noted = lfirst(cell);

		if (noted->table == naming->table &&
			memcmp(noted->digest, naming->digest, KECCAK256_BYTES) == 0)
			return noted->is_first = true;
	}
	return false;
}

/* It is called again when more has come, which may name a subject earlier. */
static void
discover_calls(EventTable *table, List *blocks, int64 from)
{
	const CallsState *state = table->state;
	size_t size = sizeof(Naming) + ABI_WORD + state->arguments.heads_size;
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard namings", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *firsts = first_namings(table, blocks, from);
	ListCell *outer;
	ListCell *inner;

	MemoryContextSwitchTo(caller);
	foreach (outer, blocks)
		foreach (inner, ((FetchedBlock *) lfirst(outer))->notes)
			((Naming *) lfirst(inner))->is_first &=
				((Naming *) lfirst(inner))->table != table;
	foreach (outer, firsts)
	{
		Naming *naming = lfirst(outer);

		if (revive_noted(naming))
			continue;
		naming = memcpy(palloc(size), naming, size);
		naming->is_first = true;
		foreach (inner, state->functions)
			naming->readings =
				lappend(naming->readings, reading_for(naming, lfirst(inner)));
		naming->block->readings = list_concat(naming->block->readings, naming->readings);
		naming->block->notes = lappend(naming->block->notes, naming);
	}
	MemoryContextDelete(scratch);
}

static int
emit_calls(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	ListCell *cell;

	foreach (cell, block->notes)
	{
		const Naming *naming = lfirst(cell);

		if (naming->table == table && naming->is_first &&
			((Reading *) llast(naming->readings))->answer != NULL)
			rows_add(rows, (Row){table, block, naming, 0,
								 PLACE_OF_CALLS + foreach_current_index(cell)});
	}
	return 0;
}

static void
fill_call(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const CallsState *state = row->table->state;
	const Naming *naming = row->item;
	int place = FIRST_ARGUMENT + list_length(state->sources);
	StringInfoData undecoded;

	initStringInfo(&undecoded);
	fill_subject(naming, binary, values, isnull);
	for (int i = 0; i < list_length(state->functions); i++)
	{
		const AbiEvent *result = ((AbiFunction *) list_nth(state->functions, i))->result;
		const Reading *reading = list_nth(naming->readings, i);
		const uint8 *answer = (uint8 *) VARDATA(reading->answer);
		size_t length = VARSIZE(reading->answer) - VARHDRSZ;

		if (!abi_decode_log(result, NULL, answer, reading->has_failed ? 0 : length, binary,
							values + place, isnull + place))
		{
			appendStringInfoChar(&undecoded, undecoded.len == 0 ? '{' : ',');
			escape_json(&undecoded, result->name);
			appendStringInfoChar(&undecoded, ':');
			append_hex_string(&undecoded, answer, length);
		}
		place += list_length(result->fields);
	}
	isnull[place] = undecoded.len == 0;
	values[place] = isnull[place]
						? (Datum) 0
						: JsonbPGetDatum(spec_from_text(psprintf("%s}", undecoded.data)));
}

/* Nothing tells which subjects its source once had, and no longer asks for. */
static bool
never_has_all(const FetchedBlock *block)
{
	return false;
}

const Dataset calls_dataset = {"calls",		  ",at_head,",	  read_calls,
							   declare_calls, emit_calls,	  fill_call,
							   never_has_all, discover_calls, remove_later_rows};
