/*
 * calls.c
 *	  The kind of table that has what contracts answer to calls.
 *
 * A row of its source names a subject: a contract, with a value for each argument. The
 * table has a row for a subject at the block that first names it, or with "every_block"
 * at each.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/identity.h"
#include "base/query.h"
#include "dataset/spec.h"
#include "dataset/surplus.h"
#include "dataset/table.h"

#define COLUMN_CONTRACT BLOCK_COLUMNS
#define FIRST_ARGUMENT (COLUMN_CONTRACT + 1)
#define SELECTOR_BYTES 4

typedef struct CallsState
{
	List *functions;
	AbiEvent arguments; /* of all functions, each once, laid out as those of one call */
	List *sources;		/* for each, the place of the source's column */
	List *contracts;	/* the places of those that name contracts */
	bool every_block;
	bool at_head;
} CallsState;

/* A subject at a block. It is among that block's notes. */
typedef struct Naming
{
	const EventTable *table;
	FetchedBlock *block;
	bool is_first;				   /* so it is to be a row */
	uint8 digest[KECCAK256_BYTES]; /* of the subject */
	List *readings;				   /* one for each function */
	uint8
		subject[FLEXIBLE_ARRAY_MEMBER]; /* a word for the contract, and for each argument */
} Naming;

/* The height of a subject's row. */
typedef struct Known
{
	uint8 digest[KECCAK256_BYTES];
	int64 height;
	bool is_named;
} Known;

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

static void
encode_value(AbiField field, Datum value, Oid type, uint8 *word)
{
	JsonbValue scalar;

	if (type == BOOLOID)
		scalar = (JsonbValue){.type = jbvBool, .val.boolean = DatumGetBool(value)};
	else if (type == NUMERICOID || type == INT8OID)
		scalar = (JsonbValue){.type = jbvNumeric,
							  .val.numeric = type == INT8OID
												 ? int64_to_numeric(DatumGetInt64(value))
												 : DatumGetNumeric(value)};
	else
		scalar =
			(JsonbValue){.type = jbvString,
						 .val.string = {(int) VARSIZE_ANY_EXHDR(DatumGetPointer(value)),
										VARDATA_ANY(DatumGetPointer(value))}};

	/* A value of one word is encoded as its topic would be. */
	field.indexed = true;
	abi_encode_topic(&field, &scalar, word);
}

/* NULL if the row has no value for some part of it. */
static Naming *
naming_in(const EventTable *table, int contract, const Datum *values, const bool *isnull)
{
	static AbiType address_type = {ABI_ADDRESS, ABI_ADDRESS_BYTES};
	const CallsState *state = table->state;
	size_t size = ABI_WORD + state->arguments.heads_size;
	Naming *naming = palloc0(sizeof(Naming) + size);

	for (int i = -1; i < list_length(state->sources); i++)
	{
		int place = i < 0 ? contract : list_nth_int(state->sources, i);

		if (isnull[place])
			return NULL;
		encode_value(i < 0 ? (AbiField){.type = &address_type, .key = "address"}
						   : *(AbiField *) list_nth(state->arguments.fields, i),
					 values[place], list_nth_oid(table->source->columns.types, place),
					 naming->subject + (size_t) (i + 1) * ABI_WORD);
	}
	naming->table = table;
	keccak256(naming->subject, size, naming->digest);
	return naming;
}

/* In the chain's order, and each subject as often as it is named. */
static List *
namings_in(const EventTable *table, List *blocks)
{
	const CallsState *state = table->state;
	EventTable *source = table->source;
	int width = list_length(source->columns.names);
	Datum *values = palloc(width * sizeof(Datum));
	bool *isnull = palloc(width * sizeof(bool));
	List *namings = NIL;
	ListCell *cell;

	foreach (cell, blocks)
	{
		FetchedBlock *block = lfirst(cell);
		Rows rows = {0};

		if (block->height >= table->listing.start_height)
			(void) source->dataset->emit(source, block, &rows);
		for (int i = 0; i < rows.count; i++)
		{
			row_fill(&rows.rows[i], NULL, false, values, isnull);
			for (int k = 0; k < list_length(state->contracts); k++)
			{
				Naming *naming =
					naming_in(table, list_nth_int(state->contracts, k), values, isnull);

				if (naming == NULL)
					continue;
				naming->block = block;
				namings = lappend(namings, naming);
			}
		}
	}
	return namings;
}

static void
fill_subject(const Naming *naming, bool binary, Datum *values, bool *isnull)
{
	const CallsState *state = naming->table->state;

	values[COLUMN_CONTRACT] = abi_bytes_datum(
		naming->subject + ABI_WORD - ABI_ADDRESS_BYTES, ABI_ADDRESS_BYTES, binary);
	(void) abi_decode_log(&state->arguments, NULL, naming->subject + ABI_WORD,
						  state->arguments.heads_size, binary, values + FIRST_ARGUMENT,
						  isnull + FIRST_ARGUMENT);
}

typedef struct Lookup
{
	HTAB *known;
	List *namings;
	int64 below; /* higher rows are about to be retracted */
} Lookup;

static void
take_stored(TupleTableSlot *row, void *arg)
{
	const Lookup *lookup = arg;
	const Naming *naming =
		list_nth(lookup->namings, (int) DatumGetInt64(row->tts_values[0]) - 1);
	Known *subject = hash_search(lookup->known, naming->digest, HASH_FIND, NULL);

	if (DatumGetInt64(row->tts_values[1]) < lookup->below)
		subject->height = Min(subject->height, DatumGetInt64(row->tts_values[1]));
}

static const char *
written_name(const EventTable *table, int place)
{
	if (list_nth(table->written, place) == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("%s has dropped its column \"%s\", which tells its rows apart",
						qualified_name(table->listing.table.relid),
						(char *) list_nth(table->columns.names, place))));
	return quote_identifier(list_nth(table->written, place));
}

/* Each stored row of these subjects: its subject's place among them, its height and its
 * own. */
static void
look_up(const EventTable *table, List *namings, void (*take)(TupleTableSlot *, void *),
		void *arg)
{
	Oid relid = table->listing.table.relid;
	int width = list_length(table->columns.names);
	int end = COLUMN_CONTRACT + list_length(table->columns.looked_up);
	Datum *values = palloc(width * sizeof(Datum));
	bool *isnull = palloc(width * sizeof(bool));
	ArrayBuildState **arrays = palloc0(width * sizeof(ArrayBuildState *));
	char *sources = "";
	char *names = "";
	char *same = "true";
	SqlParams params = {0};
	Identity caller;
	ListCell *cell;

	foreach (cell, namings)
	{
		fill_subject(lfirst(cell), table->binary_hashes, values, isnull);
		for (int i = COLUMN_CONTRACT; i < end; i++)
			arrays[i] = accumArrayResult(arrays[i], values[i], false,
										 list_nth_oid(table->columns.types, i),
										 CurrentMemoryContext);
	}
	for (int i = COLUMN_CONTRACT; i < end; i++)
	{
		sources = psprintf("%s%spg_catalog.unnest(%s)", sources, *sources ? ", " : "",
						   sql_param(&params, built_array_arg(arrays[i])));
		names = psprintf("%sc%d, ", names, i);
		same = psprintf("%s AND t.%s OPERATOR(pg_catalog.=) w.c%d", same,
						written_name(table, i), i);
	}
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("%s is locked", qualified_name(relid))));
	caller = become_table_owner(relid);
	query_run(
		psprintf("SELECT w.place, t.* FROM ROWS FROM (%s) WITH ORDINALITY w (%splace),"
				 " LATERAL (SELECT %s::pg_catalog.int8, pg_catalog.concat(tableoid, ctid)"
				 " FROM %s t WHERE %s OFFSET 0) t",
				 sources, names, written_name(table, COLUMN_BLOCK_NUMBER),
				 qualified_name(relid), same),
		params.args, QUERY_READ_LATEST, take, arg);
	resume_identity(caller);
}

/* Those that are to be rows. */
static List *
first_namings(const EventTable *table, List *namings, int64 from)
{
	const CallsState *state = table->state;
	HASHCTL control = {.keysize = KECCAK256_BYTES,
					   .entrysize = sizeof(Known),
					   .hcxt = CurrentMemoryContext};
	HTAB *known = hash_create("reorg_guard subjects", 16, &control,
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *firsts = NIL;
	ListCell *cell;

	foreach (cell, namings)
	{
		Naming *naming = lfirst(cell);
		bool found;
		Known *subject = hash_search(known, naming->digest, HASH_ENTER, &found);

		if (found && !(state->every_block && subject->height < naming->block->height))
			continue;
		subject->height = naming->block->height;
		subject->is_named = false;
		firsts = lappend(firsts, naming);
	}
	if (state->every_block || firsts == NIL)
		return firsts;
	look_up(table, firsts, take_stored,
			&(Lookup){known, firsts, table->is_behind ? MAX_HEIGHT : from});
	firsts = NIL;
	foreach (cell, namings)
	{
		Naming *naming = lfirst(cell);
		Known *subject = hash_search(known, naming->digest, HASH_FIND, NULL);

		if (!subject->is_named && subject->height == naming->block->height)
			firsts = lappend(firsts, naming);
		subject->is_named |= subject->height == naming->block->height;
	}
	return firsts;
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

static bool
is_noted(const Naming *naming)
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
	List *firsts = first_namings(table, namings_in(table, blocks), from);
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

		if (is_noted(naming))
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

typedef struct LaterRows
{
	List *namings;
	Surplus surplus;
} LaterRows;

static void
take_if_later(TupleTableSlot *row, void *arg)
{
	LaterRows *self = arg;
	const Naming *naming =
		list_nth(self->namings, (int) DatumGetInt64(row->tts_values[0]) - 1);
	int64 height = DatumGetInt64(row->tts_values[1]);

	if (height > naming->block->height)
		surplus_add(&self->surplus, height, row->tts_values[2]);
}

/* History may name a subject below its row, which a reorg would otherwise take for good. */
static void
remove_later_rows(const EventTable *table, Rows rows)
{
	LaterRows later = {NIL, {CurrentMemoryContext}};

	if (((CallsState *) table->state)->every_block || rows.count == 0)
		return;
	for (int i = 0; i < rows.count; i++)
		later.namings = lappend(later.namings, unconstify(void *, rows.rows[i].item));
	look_up(table, later.namings, take_if_later, &later);
	surplus_remove(&later.surplus, table);
}

/* What its source no longer asks for cannot be told. */
static bool
never_has_all(const FetchedBlock *block)
{
	return false;
}

const Dataset calls_dataset = {"calls",		  ",at_head,",	  read_calls,
							   declare_calls, emit_calls,	  fill_call,
							   never_has_all, discover_calls, remove_later_rows};
