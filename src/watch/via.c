/*
 * via.c
 *	  The places of written rows that have no height of their own.
 *
 * Their foreign keys are noted while the statement runs, and looked up together at its end.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/identity.h"
#include "base/memo.h"
#include "base/query.h"
#include "watch/via.h"

#define KEYS_PER_QUERY 10000

/* The columns of a foreign key, as bytes. With a NULL among them it leads nowhere. */
Place
key_as_place(const Writes *writes, const NullableDatum *columns)
{
	StringInfoData bytes;

	initStringInfo(&bytes);
	for (int i = 0; i < writes->ncolumns; i++)
	{
		Datum value = columns[i].value;
		int16 length;
		bool by_value;
		char *end;

		if (columns[i].isnull)
			return (Place){UNUSABLE_HEIGHT};
		get_typlenbyval(writes->types[i], &length, &by_value);
		if (length == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM(value));
		enlargeStringInfo(&bytes, (int) datumEstimateSpace(value, false, by_value, length));
		end = bytes.data + bytes.len;
		datumSerialize(value, false, by_value, length, &end);
		bytes.len = (int) (end - bytes.data);
	}
	return (Place){0, {bytes.data, bytes.len, true}};
}

static void *
find_query(const void *guard)
{
	char *sql = private_string("SELECT reorg_guard.places_sql($1)",
							   SQL_ARGS(int64_arg(((const Guard *) guard)->id)));

	return sql ? makeString(sql) : NULL;
}

/* False while a foreign key on the way is gone. */
bool
can_reach_blocks(const Guard *guard)
{
	return guard->via_id == NO_GUARD || memo_ask(find_query, guard->id, guard) != NULL;
}

/*
 * A cascade deletes a row after its parent. So we look as of now, and also as of the
 * commands that may have taken an ancestor: the last, and the transaction's first.
 */
static List *
moments_to_look_at(const Guard *guard, bool rows_are_gone)
{
	List *commands = list_make1_int((int) GetActiveSnapshot()->curcid);

	while (rows_are_gone && guard->via_id != NO_GUARD)
	{
		const Removed *removed = removed_from(guard->via_id);

		if (removed != NULL)
			commands = list_concat_unique_int(
				commands, list_make2_int((int) removed->command, (int) FirstCommandId));
		guard = guard_read(guard->via_id, GetActiveSnapshot());
	}
	return commands;
}

static void
add_found(TupleTableSlot *row, void *found)
{
	TupleDesc columns = row->tts_tupleDescriptor;

	places_add(found,
			   (Place){row_height(row->tts_values[0], row->tts_isnull[0],
								  getBaseType(TupleDescAttr(columns, 0)->atttypid)),
					   row_spelling(row->tts_values[1], row->tts_isnull[1],
									getBaseType(TupleDescAttr(columns, 1)->atttypid))});
}

/* Take some of the keys, as an array for each column. NULL if there are no more. */
static SqlArg *
next_keys(const Writes *writes, PlaceSet *keys)
{
	ArrayBuildState *columns[INDEX_MAX_KEYS] = {0};
	SqlParams params = {0};
	Place key;

	for (int count = 0; count < KEYS_PER_QUERY && places_next(keys, &key); count++)
	{
		char *at = (char *) key.hash.data;

		for (int i = 0; i < writes->ncolumns; i++)
		{
			bool isnull;
			Datum value = datumRestore(&at, &isnull);

			columns[i] = accumArrayResult(columns[i], value, isnull, writes->types[i],
										  CurrentMemoryContext);
		}
	}
	for (int i = 0; i < writes->ncolumns && columns[i] != NULL; i++)
		(void) sql_param(&params, built_array_arg(columns[i]));
	return params.args;
}

static void
look_up(Writes *writes, Effect effect, const char *sql)
{
	List *moments = moments_to_look_at(writes->guard, effect <= ROWS_LEFT);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard keys",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PlaceSet found = {.context = writes->context};
	Identity writer = become_table_owner(writes->guard->relid);
	const SqlArg *keys;
	ListCell *cell;

	while ((keys = next_keys(writes, &writes->places[effect])) != NULL)
	{
		foreach (cell, moments)
		{
			PushCopiedSnapshot(GetActiveSnapshot());
			GetActiveSnapshot()->curcid = (CommandId) lfirst_int(cell);
			query_run(sql, keys, QUERY_READ, add_found, &found);
			PopActiveSnapshot();
		}
		MemoryContextReset(context);
	}
	resume_identity(writer);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	places_end(&writes->places[effect]);
	writes->places[effect] = found;
}

/* Replace the keys with the places that they lead to. False if that cannot be told. */
bool
look_up_keys(Writes *writes)
{
	Node *sql = memo_ask(find_query, writes->guard_id, writes->guard);

	for (int effect = 0; sql != NULL && effect < EFFECTS; effect++)
		if (!places_are_empty(&writes->places[effect]))
			look_up(writes, effect, strVal(sql));
	return sql != NULL;
}
