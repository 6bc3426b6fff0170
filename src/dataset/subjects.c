/*
 * subjects.c
 *	  Find what a table of calls is to ask about.
 *
 * A row of its source names a subject: a contract, with a value for each argument. The
 * table has a row for a subject at the block that first names it, or with "every_block"
 * at each.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "storage/lmgr.h"

#include "base/identity.h"
#include "base/query.h"
#include "dataset/subjects.h"
#include "dataset/surplus.h"

/* The height of a subject's row. */
typedef struct Known
{
	uint8 digest[KECCAK256_BYTES];
	int64 height;
	bool is_named;
} Known;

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

void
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

/* take() gets each stored row of these subjects: its subject's number, height and place. */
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
						key_column_name(table, i), i);
	}
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("%s is locked", qualified_name(relid))));
	caller = become_table_owner(relid);
	query_run(
		psprintf("SELECT w.place, t.* FROM ROWS FROM (%s) WITH ORDINALITY w (%splace),"
				 " LATERAL (SELECT %s::pg_catalog.int8, pg_catalog.concat(tableoid, ctid)"
				 " FROM %s t WHERE %s OFFSET 0) t",
				 sources, names, key_column_name(table, COLUMN_BLOCK_NUMBER),
				 qualified_name(relid), same),
		params.args, QUERY_READ_LATEST, take, arg);
	resume_identity(caller);
}

/* Those in these blocks that are to be rows. "from" is the lowest height being loaded. */
List *
first_namings(const EventTable *table, List *blocks, int64 from)
{
	const CallsState *state = table->state;
	List *namings = namings_in(table, blocks);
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
void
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
