/*
 * changes.c
 *	  What some batches changed in a state table, for one execution of a query.
 *
 * Of a key's images the first counts: by batch, then by command, and a row before a bare
 * key. A search for a few keys reads only the batches whose filters may have them, and
 * stops when it has them all. A reader of many keys gets a hash table of every one.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "image/image.h"
#include "state/capture.h"
#include "state/changes.h"
#include "state/key_filter.h"

/* Reading an image costs about as much as testing this many filters. */
#define FILTERS_PER_IMAGE 8

/* Descending an index costs about as much as stepping over this many entries. */
#define ENTRIES_PER_DESCENT 64

typedef struct ChangedKey
{
	Datum *values;
	int64 first_image; /* its number, counting through all the batches */
	uint32 hash;
	char status;
} ChangedKey;

static bool is_same_key(const StateKey *key, const Datum *a, const Datum *b);

#define SH_PREFIX key_set
#define SH_ELEMENT_TYPE ChangedKey
#define SH_KEY_TYPE Datum *
#define SH_KEY values
#define SH_HASH_KEY(set, values) \
	state_key_hash((set)->private_data, ((StateKey *) (set)->private_data)->matchers, \
				   values)
#define SH_EQUAL(set, a, b) is_same_key((set)->private_data, a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(set, entry) (entry)->hash
#define SH_SCOPE static pg_attribute_unused()
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct LoggedBatch
{
	int64 id;
	bytea *filter; /* NULL if it has none that holds */
} LoggedBatch;

struct Changes
{
	MemoryContext context;
	int64 guard_id;
	StateKey *key;
	RowDecoder *decoder;
	LoggedBatch *batches; /* those that have images, in order */
	int nbatches;

	int64 filtered_keys; /* about how many keys the filters have */
	int64 work;			 /* done so far, in images read */
	key_set_hash *changed;
	bool has_every_key;
};

/* A row of reorg_guard.undo. */
typedef struct Run
{
	int64 command;
	bool existed;
	int64 id;
	ItemPointerData tid;
} Run;

typedef struct Pass Pass;

/* One reading of the batches. */
struct Pass
{
	Changes *changes;
	bool (*is_first)(Pass *pass, Datum *key, uint32 hash);
	EarlierRowCallback callback; /* or NULL */
	void *arg;

	bool decoding;
	bool existed; /* of the run being read */
	int64 images;

	/* For a search. */
	Wanted *wanted;
	List *candidates; /* of WantedKey: those that the batch may have */
	int unfound;
};

static bool
is_same_key(const StateKey *key, const Datum *a, const Datum *b)
{
	return state_keys_match(key, key->matchers, a, b);
}

static void
scan_from_batch(StoreScan *scan, StoreObject index, const Changes *changes, int64 batch_id)
{
	scan_begin(scan, index, GetActiveSnapshot());
	scan_where(scan, 1, BTEqualStrategyNumber, changes->guard_id);
	scan_where(scan, 2, BTGreaterEqualStrategyNumber, batch_id);
}

static void
load_filters(Changes *changes)
{
	LoggedBatch *batch = changes->batches;
	const LoggedBatch *end = batch + changes->nbatches;
	StoreScan scan;

	scan_from_batch(&scan, UNDO_FILTER_BY_BATCH, changes, batch->id);
	while (batch < end && scan_next(&scan, ForwardScanDirection))
	{
		int64 id = column_int64(&scan, FILTER_BATCH_ID);

		while (batch < end && batch->id < id)
			batch++;
		if (batch == end || batch->id != id ||
			column_int64(&scan, FILTER_SCHEME) != changes->key->scheme)
			continue;
		batch->filter = column_copy(&scan, FILTER_BITS);
		changes->filtered_keys += VARSIZE(batch->filter) / FILTER_BYTES_PER_KEY;
	}
	scan_end(&scan);
}

/*
 * Move the scan to the first index entry of this batch or a later one. Returns its batch.
 */
static int64
skip_to_batch(StoreScan *scan, const Changes *changes, int64 at, int64 batch_id)
{
	for (int steps = 0; at < batch_id; steps++)
	{
		if (steps == ENTRIES_PER_DESCENT)
		{
			scan_end(scan);
			scan_from_batch(scan, UNDO_BY_BATCH, changes, batch_id);
		}
		if (!scan_next_entry(scan, 2, &at))
			at = PG_INT64_MAX;
	}
	return at;
}

/* Most batches that have no filter did not write this table. */
static void
drop_empty_batches(Changes *changes)
{
	int64 at = NO_BATCH;
	int kept = 0;
	StoreScan scan;

	scan_from_batch(&scan, UNDO_BY_BATCH, changes, changes->batches[0].id);
	for (int i = 0; i < changes->nbatches; i++)
	{
		LoggedBatch batch = changes->batches[i];

		if (batch.filter == NULL)
			at = skip_to_batch(&scan, changes, at, batch.id);
		if (batch.filter != NULL || at == batch.id)
			changes->batches[kept++] = batch;
	}
	scan_end(&scan);
	changes->nbatches = kept;
}

static int
compare_batches(const void *a, const void *b)
{
	int64 first = ((const LoggedBatch *) a)->id;
	int64 second = ((const LoggedBatch *) b)->id;

	return (first > second) - (first < second);
}

/* It lasts as long as the current memory context. The caller checks rights. */
Changes *
changes_open(const Guard *guard, Int64List batches)
{
	Changes *changes = palloc0(sizeof(Changes));

	changes->context = CurrentMemoryContext;
	changes->guard_id = guard->id;
	changes->key = state_key_of(guard->relid);
	changes->decoder = decoder_for(guard);
	decoder_require_same_key(changes->decoder);
	for (int i = 0; i < changes->key->ncolumns; i++)
		decoder_want_first(changes->decoder, changes->key->columns[i].place);
	if (batches.count == 0)
		return changes;

	changes->batches = palloc(batches.count * sizeof(LoggedBatch));
	changes->nbatches = batches.count;
	for (int i = 0; i < batches.count; i++)
		changes->batches[i] = (LoggedBatch){batches.items[i]};
	qsort(changes->batches, batches.count, sizeof(LoggedBatch), compare_batches);
	load_filters(changes);
	drop_empty_batches(changes);
	return changes;
}

const StateKey *
changes_key(const Changes *changes)
{
	return changes->key;
}

bool
changes_are_none(const Changes *changes)
{
	return changes->nbatches == 0;
}

static void
visit_image(Datum *values, bool *isnull, void *arg)
{
	Pass *pass = arg;
	const StateKey *key = pass->changes->key;
	Datum key_values[INDEX_MAX_KEYS];

	for (int i = 0; i < key->ncolumns; i++)
	{
		if (isnull[key->columns[i].place])
			ereport(ERROR,
					(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a saved row has no key")));
		key_values[i] = values[key->columns[i].place];
	}
	pass->images++;
	if (pass->is_first(pass, key_values, state_key_hash(key, key->matchers, key_values)) &&
		pass->existed && pass->callback != NULL)
	{
		decoder_complete_row(pass->changes->decoder);
		pass->callback(values, isnull, pass->arg);
	}
}

static int
compare_runs(const ListCell *a, const ListCell *b)
{
	const Run *first = lfirst(a);
	const Run *second = lfirst(b);

	if (first->command != second->command)
		return first->command < second->command ? -1 : 1;
	if (first->existed != second->existed)
		return first->existed ? -1 : 1;
	return (first->id > second->id) - (first->id < second->id);
}

static List *
runs_in_order(StoreScan *scan)
{
	List *runs = NIL;

	while (scan_next(scan, ForwardScanDirection))
	{
		Run *run = palloc(sizeof(Run));

		*run = (Run){column_int64(scan, UNDO_COMMAND), column_bool(scan, UNDO_EXISTED),
					 column_int64(scan, UNDO_ID), scan->slot->tts_tid};
		runs = lappend(runs, run);
	}
	list_sort(runs, compare_runs);
	return runs;
}

static bool
is_over(const Pass *pass)
{
	return pass->wanted != NULL && pass->unfound == 0;
}

static void
read_batch(Pass *pass, int64 batch_id)
{
	RowDecoder *decoder = pass->changes->decoder;
	StoreScan scan;
	ListCell *cell;
	List *runs;

	if (!pass->decoding)
		decoder_begin(decoder);
	pass->decoding = true;

	scan_from_batch(&scan, UNDO_BY_BATCH, pass->changes, batch_id);
	scan_where(&scan, 2, BTLessEqualStrategyNumber, batch_id);
	runs = runs_in_order(&scan);
	foreach (cell, runs)
	{
		Run *run = lfirst(cell);
		bytea *images;

		if (is_over(pass))
			break;
		if (!scan_fetch(&scan, &run->tid))
			elog(ERROR, "could not fetch a row of the undo log again");
		images = column_copy(&scan, UNDO_IMAGES);
		pass->existed = run->existed;
		decode_images(decoder, column_int64(&scan, UNDO_LAYOUT_ID), images, !run->existed,
					  visit_image, pass);
		pfree(images);
	}
	scan_end(&scan);
	list_free_deep(runs);
}

static void
end_pass(const Pass *pass)
{
	if (pass->decoding)
		decoder_finish(pass->changes->decoder);
	pass->changes->work += pass->images + pass->changes->nbatches / FILTERS_PER_IMAGE + 1;
}

/* A key may be wanted twice, and must still be returned once. */
static bool
is_first_of_wanted(Pass *pass, Datum *key, uint32 hash)
{
	int unfound = pass->unfound;
	ListCell *cell;

	foreach (cell, pass->candidates)
	{
		WantedKey *wanted = lfirst(cell);

		if (wanted->hash == hash && !wanted->found &&
			state_keys_match(pass->changes->key, pass->wanted->matchers, key,
							 wanted->values))
		{
			wanted->found = true;
			pass->unfound--;
		}
	}
	return pass->unfound < unfound;
}

/* Give the callback the earlier row of each wanted key that was changed, and had one. */
void
changes_find(Changes *changes, Wanted *wanted, EarlierRowCallback callback, void *arg)
{
	Pass pass = {changes, is_first_of_wanted, callback,
				 arg,	  .wanted = wanted,	  .unfound = wanted->count};

	for (int i = 0; i < changes->nbatches && !is_over(&pass); i++)
	{
		for (WantedKey *key = wanted->keys; key < wanted->keys + wanted->count; key++)
			if (!key->found && filter_may_have(changes->batches[i].filter, key->hash))
				pass.candidates = lappend(pass.candidates, key);
		if (pass.candidates == NIL)
			continue;
		read_batch(&pass, changes->batches[i].id);
		list_free(pass.candidates);
		pass.candidates = NIL;
	}
	end_pass(&pass);
}

static Datum *
copy_key(const Changes *changes, const Datum *values)
{
	MemoryContext caller = MemoryContextSwitchTo(changes->context);
	const StateKey *key = changes->key;
	Datum *copy = palloc(key->ncolumns * sizeof(Datum));

	for (int i = 0; i < key->ncolumns; i++)
		copy[i] = datumCopy(values[i], key->columns[i].by_value, key->columns[i].length);
	MemoryContextSwitchTo(caller);
	return copy;
}

/* Every pass meets the images in the same order, so the table also serves later ones. */
static bool
is_first_of_any(Pass *pass, Datum *key, uint32 hash)
{
	key_set_hash *changed = pass->changes->changed;
	ChangedKey *entry = key_set_lookup_hash(changed, key, hash);
	bool found;

	if (entry == NULL)
	{
		entry = key_set_insert_hash(changed, copy_key(pass->changes, key), hash, &found);
		entry->first_image = pass->images;
	}
	return entry->first_image == pass->images;
}

/* Give the callback, if there is one, the earlier row of each changed key that had one. */
void
changes_read_all(Changes *changes, EarlierRowCallback callback, void *arg)
{
	Pass pass = {changes, is_first_of_any, callback, arg};

	if (changes->changed == NULL)
		changes->changed = key_set_create(changes->context, 0, changes->key);
	for (int i = 0; i < changes->nbatches; i++)
		read_batch(&pass, changes->batches[i].id);
	end_pass(&pass);
	changes->has_every_key = true;
}

/* It searches for each key, until that has cost as much as reading them all would. */
bool
changes_touch(Changes *changes, Datum *key)
{
	WantedKey one = {key};

	if (changes_are_none(changes))
		return false;
	if (!changes->has_every_key && changes->work > changes->filtered_keys)
		changes_read_all(changes, NULL, NULL);

	one.hash = state_key_hash(changes->key, changes->key->matchers, key);
	if (changes->has_every_key)
		return key_set_lookup_hash(changes->changed, key, one.hash) != NULL;
	changes_find(changes, &(Wanted){changes->key->matchers, &one, 1}, NULL, NULL);
	return one.found;
}
