/*
 * loader.c
 *	  Named loaders: their positions, and the batches that led there.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "utils/timestamp.h"

#include "catalog/loader.h"

/* The columns of reorg_guard.loader. */
enum
{
	COL_ID,
	COL_CHAIN_ID,
	COL_START_HEIGHT,
	COL_FIRST_HEIGHT,
	COL_BASE_HEIGHT,
	COL_NAME,
	COL_ADDED_AT,
	COL_STALE_AFTER,
	COL_LOADS_EVENTS,
	COL_HELD_FROM
};

/* The columns of reorg_guard.batch. */
enum
{
	BATCH_LOADER_ID,
	BATCH_ID,
	BATCH_FROM_HEIGHT,
	BATCH_TO_HEIGHT,
	BATCH_ADVANCED_AT,
	BATCH_LOGGED,
	BATCH_UNDONE,
	BATCH_TO_KEY,
	BATCH_IS_EMPTY
};

/* The live batches that end at or above a height. */
static void
scan_batches(StoreScan *scan, const Loader *loader, int64 height)
{
	scan_begin(scan, BATCH_LIVE, loader->chain->snapshot);
	scan_where(scan, 1, BTEqualStrategyNumber, loader->id);
	scan_where(scan, 2, BTGreaterEqualStrategyNumber, height);
}

static bool
is_empty_batch(const StoreScan *scan)
{
	return !column_is_null(scan, BATCH_IS_EMPTY) && column_bool(scan, BATCH_IS_EMPTY);
}

static Batch *
first_batch(const Loader *loader, int64 height, ScanDirection direction)
{
	StoreScan scan;
	Batch *batch = NULL;

	scan_batches(&scan, loader, height);
	if (scan_next(&scan, direction))
	{
		batch = palloc(sizeof(Batch));
		*batch =
			(Batch){column_int64(&scan, BATCH_ID), column_int64(&scan, BATCH_FROM_HEIGHT),
					column_int64(&scan, BATCH_TO_HEIGHT), column_bool(&scan, BATCH_LOGGED),
					is_empty_batch(&scan)};
	}
	scan_end(&scan);
	return batch;
}

/* The lowest batch that ends at or above this height, or NULL. */
Batch *
batch_reaching(const Loader *loader, int64 height)
{
	return first_batch(loader, height, ForwardScanDirection);
}

/* Its position is the one with no batch, until loader_find_position() has looked. */
static Loader *
loader_from_row(const StoreScan *scan, const Chain *chain)
{
	Loader *loader = palloc0(sizeof(Loader));
	bool isnull;

	loader->chain = chain;
	loader->tid = scan->slot->tts_tid;
	loader->version = DatumGetTransactionId(
		slot_getsysattr(scan->slot, MinTransactionIdAttributeNumber, &isnull));
	loader->id = column_int64(scan, COL_ID);
	loader->name = column_string(scan, COL_NAME);
	loader->first_height = column_int64(scan, COL_FIRST_HEIGHT);
	loader->loads_events =
		!column_is_null(scan, COL_LOADS_EVENTS) && column_bool(scan, COL_LOADS_EVENTS);
	loader->position = column_int64(scan, COL_BASE_HEIGHT);
	loader->held_from =
		column_is_null(scan, COL_HELD_FROM) ? NOT_HELD : column_int64(scan, COL_HELD_FROM);
	return loader;
}

/* A scan copies every match on its first index page, so a good guess makes it cheap. */
Loader *
loader_find_position(Loader *loader, int64 guess)
{
	Batch *last = first_batch(loader, guess - 1, BackwardScanDirection);

	if (last == NULL && guess > 0)
		last = first_batch(loader, 0, BackwardScanDirection);
	if (last != NULL)
		loader->position = last->to_height + 1;
	loader->target = loader->position;
	return loader;
}

static void
scan_loaders(StoreScan *scan, const Chain *chain)
{
	scan_begin(scan, LOADER_BY_NAME, chain->snapshot);
	scan_where(scan, 1, BTEqualStrategyNumber, chain->id);
}

/* By name, and without their positions. */
List *
loaders_peek(const Chain *chain)
{
	StoreScan scan;
	List *loaders = NIL;

	scan_loaders(&scan, chain);
	while (scan_next(&scan, ForwardScanDirection))
		loaders = lappend(loaders, loader_from_row(&scan, chain));
	scan_end(&scan);
	return loaders;
}

List *
loader_list(const Chain *chain)
{
	List *loaders = loaders_peek(chain);
	ListCell *cell;

	foreach (cell, loaders)
		loader_find_position(lfirst(cell), 0);
	return loaders;
}

/* NULL if there is none. */
static Loader *
loader_with_name(List *loaders, const char *name)
{
	ListCell *cell;

	foreach (cell, loaders)
		if (strcmp(((Loader *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

Loader *
loader_in(List *loaders, const Chain *chain, const char *name)
{
	Loader *loader = loader_with_name(loaders, name);

	if (loader != NULL)
		return loader;
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg("loader \"%s\" does not exist on chain \"%s\"", name, chain->name),
			 errhint("Add it with reorg_add_loader(); reorg_loaders lists them.")));
}

/* Without its position. "before" is the same loader as it was read earlier, or NULL. */
static Loader *
read_loader(const Chain *chain, const char *name, Loader *before)
{
	StoreScan scan;
	List *found = NIL;

	scan_loaders(&scan, chain);
	scan_where_name(&scan, 2, name);
	if ((before != NULL && scan_fetch(&scan, &before->tid) &&
		 column_int64(&scan, COL_ID) == before->id) ||
		scan_next(&scan, ForwardScanDirection))
		found = list_make1(loader_from_row(&scan, chain));
	scan_end(&scan);
	return loader_in(found, chain, name);
}

Loader *
loader_by_name(const Chain *chain, const char *name)
{
	return loader_find_position(read_loader(chain, name, NULL), 0);
}

/* NULL if there is none. */
Loader *
loader_find(const Chain *chain, const char *name)
{
	StoreScan scan;
	Loader *loader = NULL;

	scan_loaders(&scan, chain);
	scan_where_name(&scan, 2, name);
	if (scan_next(&scan, ForwardScanDirection))
		loader = loader_from_row(&scan, chain);
	scan_end(&scan);
	return loader ? loader_find_position(loader, 0) : NULL;
}

/* With no lock, and without its position. */
Loader *
loader_peek(const Chain *chain, const char *name)
{
	return read_loader(chain, name, NULL);
}

/* The same loader, as it is now. Without its position. */
Loader *
loader_peek_again(Loader *before)
{
	return read_loader(before->chain, before->name, before);
}

/* By any loader. MAX_HEIGHT if there is none. */
int64
lowest_header_needed(const Chain *chain)
{
	List *loaders = loader_list(chain);
	int64 lowest = MAX_HEIGHT;
	ListCell *cell;

	foreach (cell, loaders)
	{
		const Loader *loader = lfirst(cell);
		int64 floor = loader->loads_events ? tip_height(chain) - NEAR_THE_TIP + 1 : 0;

		lowest = Min(lowest, Max(resume_height(loader), floor));
	}
	return lowest;
}

/* List the batches that a rewind takes back. False if one of them kept no undo. */
bool
batches_above_target(const Loader *loader, Int64List *ids)
{
	StoreScan scan;
	bool logged = true;

	scan_batches(&scan, loader, loader->target);
	while (scan_next(&scan, ForwardScanDirection))
	{
		int64s_append(ids, column_int64(&scan, BATCH_ID));
		logged &= column_bool(&scan, BATCH_LOGGED);
	}
	scan_end(&scan);
	return logged;
}

int64
batch_insert(const Loader *loader, Batch batch, const bytea *to_key, bool undone)
{
	StoreRow row = {0};

	batch.id = store_nextval(BATCH_SEQUENCE);
	row_set_int64(&row, BATCH_LOADER_ID, loader->id);
	row_set_int64(&row, BATCH_ID, batch.id);
	row_set_int64(&row, BATCH_FROM_HEIGHT, batch.from_height);
	row_set_int64(&row, BATCH_TO_HEIGHT, batch.to_height);
	row_set(&row, BATCH_ADVANCED_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
	row_set(&row, BATCH_LOGGED, BoolGetDatum(batch.logged));
	row_set(&row, BATCH_UNDONE, BoolGetDatum(undone));
	row_set_pointer(&row, BATCH_TO_KEY, to_key);
	row_set(&row, BATCH_IS_EMPTY, BoolGetDatum(batch.is_empty));
	store_insert(BATCH_TABLE, &row);
	return batch.id;
}

/* So that a run of empty blocks takes one row. False unless the last batch is empty too. */
bool
batch_extend_empty(const Loader *loader, int64 to, const bytea *to_key)
{
	StoreScan scan;
	StoreRow row = {0};
	bool is_empty;

	scan_batches(&scan, loader, loader->position - 1);
	is_empty = scan_next(&scan, ForwardScanDirection) && is_empty_batch(&scan);
	if (is_empty)
	{
		row_set_int64(&row, BATCH_TO_HEIGHT, to);
		row_set(&row, BATCH_ADVANCED_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
		row_set_pointer(&row, BATCH_TO_KEY, to_key);
		(void) store_update(BATCH_TABLE, &scan.slot->tts_tid, &row);
	}
	scan_end(&scan);
	return is_empty;
}

/*
 * A batch that is never live, to hold what an undo itself changes. That makes
 * the undo log one line of history, along which reorg_as_of() can go back to a
 * state on a branch that has left.
 */
int64
batch_for_undo(const Loader *loader)
{
	return batch_insert(loader, (Batch){0, loader->target, loader->position - 1, true},
						NULL, true);
}

/* Move the position to the target. What is cut off a batch stays, as one that is undone. */
void
loader_move_back(Loader *loader)
{
	Header *last = canonical_at(loader->chain, loader->target - 1);
	StoreWriter *writer = writer_open(BATCH_TABLE);
	StoreRow moved = {0};
	StoreScan scan;
	Batch cut_off = {0, loader->target, NO_HEIGHT, true};
	bytea *cut_off_key = NULL;

	Assert(!loader->is_busy && loader->target < loader->position);
	Assert(loader->target <= loader->held_from);
	scan_batches(&scan, loader, loader->target);
	while (scan_next(&scan, ForwardScanDirection))
	{
		StoreRow row = {0};

		if (column_int64(&scan, BATCH_FROM_HEIGHT) < loader->target)
		{
			cut_off.to_height = column_int64(&scan, BATCH_TO_HEIGHT);
			cut_off_key = column_copy(&scan, BATCH_TO_KEY);
			row_set_int64(&row, BATCH_TO_HEIGHT, loader->target - 1);
			row_set_pointer(&row, BATCH_TO_KEY, last ? last->hash.key : NULL);
		}
		else
			row_set(&row, BATCH_UNDONE, BoolGetDatum(true));
		writer_update(writer, &scan.slot->tts_tid, &row);
	}
	scan_end(&scan);
	writer_close(writer);
	if (cut_off_key != NULL)
		(void) batch_insert(loader, cut_off, cut_off_key, true);

	/* Writing this row is also what fails an older snapshot's next advance. */
	row_set_int64(&moved, COL_BASE_HEIGHT, loader->target);
	row_set_int64(&moved, COL_FIRST_HEIGHT, Min(loader->first_height, loader->target));
	loader->tid = store_update(LOADER_TABLE, &loader->tid, &moved);
	loader->position = loader->target;
}

/* NULL if it is gone. */
Loader *
loader_by_id(const Chain *chain, int64 id)
{
	StoreScan scan;
	Loader *loader = NULL;

	scan_begin(&scan, LOADER_BY_ID, chain->snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, id);
	if (scan_next(&scan, ForwardScanDirection))
		loader = loader_from_row(&scan, chain);
	scan_end(&scan);
	return loader ? loader_find_position(loader, 0) : NULL;
}
