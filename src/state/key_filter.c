/*
 * key_filter.c
 *	  Which keys a batch may have changed.
 *
 * Each batch gets a Bloom filter for each state table that it writes, so that a reader of
 * one key can pass over the rest of the undo log. An index would cost an insertion for each
 * row; this costs one for the batch, however many statements it has.
 *
 * A batch ends with its transaction, so its filter is stored at commit. The keys of a
 * subtransaction that rolled back stay in it, which is harmless. So is having no filter.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "state/key_filter.h"

#define FIRST_HASHES 16

/* Of one transaction, whose later batches then go without a filter. */
#define MAX_NOTED_HASHES (4 * 1024 * 1024)

typedef struct NotedKeys
{
	int64 guard_id;
	int64 batch_id;
	int64 scheme;
	Oid filter_table;
	bool incomplete;
	int count;
	int capacity;
	uint32 *hashes;
} NotedKeys;

/* In TopTransactionContext, in the order of their batches. */
static List *noted = NIL;
static int hashes_noted = 0;

static NotedKeys *
keys_of_batch(int64 guard_id, int64 batch_id, const StateKey *key)
{
	int place = list_length(noted);
	MemoryContext caller;
	NotedKeys *keys;

	for (; place > 0 && (keys = list_nth(noted, place - 1))->batch_id >= batch_id; place--)
		if (keys->guard_id == guard_id && keys->batch_id == batch_id)
			return keys;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	keys = palloc(sizeof(NotedKeys));
	*keys = (NotedKeys){guard_id,
						batch_id,
						key->scheme,
						store_oid(UNDO_FILTER_TABLE),
						.capacity = FIRST_HASHES,
						.hashes = palloc(FIRST_HASHES * sizeof(uint32))};
	noted = list_insert_nth(noted, place, keys);
	MemoryContextSwitchTo(caller);
	return keys;
}

/* An image with this key goes into the batch's undo log. */
void
filter_note(int64 guard_id, int64 batch_id, const StateKey *key, const Datum *values)
{
	NotedKeys *keys = keys_of_batch(guard_id, batch_id, key);
	uint32 hash = state_key_hash(key, key->matchers, values);

	keys->incomplete |= keys->scheme != key->scheme || hashes_noted == MAX_NOTED_HASHES;
	if (keys->incomplete)
		return;
	if (keys->count == keys->capacity)
	{
		keys->hashes = repalloc(keys->hashes, 2 * sizeof(uint32) * keys->capacity);
		keys->capacity *= 2;
	}
	keys->hashes[keys->count++] = hash;
	hashes_noted++;
}

static bytea *
make_filter(const NotedKeys *keys)
{
	Size size = VARHDRSZ + MAXALIGN(keys->count * FILTER_BYTES_PER_KEY);
	bytea *filter = palloc0(size);
	uint8 *bytes = (uint8 *) VARDATA(filter);

	SET_VARSIZE(filter, size);
	for (int i = 0; i < keys->count; i++)
		for (int probe = 0; probe < FILTER_PROBES; probe++)
		{
			uint32 bit = filter_bit(filter, keys->hashes[i], probe);

			bytes[bit / BITS_PER_BYTE] |= 1 << bit % BITS_PER_BYTE;
		}
	return filter;
}

/* The transaction may have dropped the extension since. */
static bool
is_worth_storing(const NotedKeys *keys)
{
	return !keys->incomplete && keys->count > 0 &&
		   SearchSysCacheExists1(RELOID, ObjectIdGetDatum(keys->filter_table));
}

/* Just before commit. */
void
filters_store(void)
{
	ListCell *cell;

	foreach (cell, noted)
	{
		const NotedKeys *keys = lfirst(cell);
		StoreRow row = {0};

		if (!is_worth_storing(keys))
			continue;
		row_set_int64(&row, FILTER_GUARD_ID, keys->guard_id);
		row_set_int64(&row, FILTER_BATCH_ID, keys->batch_id);
		row_set_int64(&row, FILTER_SCHEME, keys->scheme);
		row_set_pointer(&row, FILTER_BITS, make_filter(keys));
		PushActiveSnapshot(GetTransactionSnapshot());
		store_insert(UNDO_FILTER_TABLE, &row);
		PopActiveSnapshot();
	}
}

void
filters_forget(void)
{
	noted = NIL;
	hashes_noted = 0;
}
