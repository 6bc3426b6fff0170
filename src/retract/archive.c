/*
 * archive.c
 *	  Keep the rows that a DELETE returns, and give them back.
 *
 * Rows are packed into one chunk for each block, which costs a fraction of
 * inserting them one by one. A chunk also says why its rows went, so the counts
 * of corrected and discarded rows are sums over this table.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "base/query.h"
#include "base/result.h"
#include "image/image.h"
#include "retract/archive.h"
#include "verdict/judge.h"

#define MAX_BUFFERED_BYTES (8 * IMAGE_RUN_BYTES)
#define CHUNK_OVERHEAD_BYTES 2048

/* Stored beside the causes of a row's fate. */
#define CAUSE_UPDATED 'u'

/* The columns of reorg_guard.archive. */
enum
{
	COL_GUARD_ID,
	COL_HEIGHT,
	COL_ID,
	COL_PASS,
	COL_RETRACTED_AT,
	COL_LAYOUT_ID,
	COL_ROW_COUNT,
	COL_REORG_ID,
	COL_BURIAL,
	COL_CAUSE,
	COL_KEY,
	COL_ANCHOR_KEY,
	COL_IMAGES
};

typedef struct Chunk
{
	int64 height;
	Spelling spelling;
	Images images;
	StoreRow description;
} Chunk;

typedef struct ChunksAtHeight
{
	int64 height;
	List *chunks;
} ChunksAtHeight;

struct Archiver
{
	const Guard *guard;
	Occasion occasion;
	MemoryContext context;
	int64 highest;
	Judge *judge;

	/* Set up by the first row. */
	RowEncoder *encoder;
	int64 pass;
	TimestampTz time;
	int height_index;
	int hash_index;
	Oid height_type;
	Oid hash_type;

	MemoryContext chunk_context;
	HTAB *by_height;
	List *chunks;
	Chunk *current;
	Size buffered;
};

/* "judge" is one that sees each row just before we do, and so has its verdict; or NULL. */
Archiver *
archiver_create(const Guard *guard, Occasion occasion, Judge *judge)
{
	Archiver *self = palloc0(sizeof(Archiver));

	self->guard = guard;
	self->occasion = occasion;
	self->context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard archiver",
										  ALLOCSET_DEFAULT_SIZES);
	self->highest = NO_HEIGHT;
	self->judge = judge;
	return self;
}

static int
find_column(TupleDesc desc, const char *name, Oid *type)
{
	int number = name ? SPI_fnumber(desc, name) : 0;

	if (number > 0)
		*type = getBaseType(SPI_gettypeid(desc, number));
	else if (name != NULL)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("column \"%s\" was renamed during a retraction", name),
						errhint("Retry the transaction.")));
	return number - 1;
}

static void
start(Archiver *self, TupleDesc desc)
{
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	self->encoder = encoder_create(self->guard, desc);
	if (self->judge == NULL)
		self->judge = judge_create(self->guard->chain, self->guard, self->occasion);
	self->pass = store_nextval(PASS_SEQUENCE);
	self->time = GetCurrentTimestamp();
	if (self->guard->via_id == NO_GUARD)
	{
		self->height_index =
			find_column(desc, self->guard->height_column, &self->height_type);
		self->hash_index = find_column(desc, self->guard->hash_column, &self->hash_type);
	}
	self->chunk_context =
		AllocSetContextCreate(self->context, "reorg_guard chunks", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller);
}

static void
set_key(StoreRow *row, int column, const bytea *key)
{
	row_set_pointer(row, column, key ? key_copy(key, CurrentMemoryContext) : NULL);
}

/* Say why a chunk's rows went, and name a header of the branch that they were on. */
static void
describe_chunk(Archiver *self, Chunk *chunk)
{
	StoreRow *row = &chunk->description;
	const Chain *chain = self->guard->chain;
	const Verdict *verdict = judge_row(self->judge, chunk->height, chunk->spelling);
	const Header *on_branch = NULL;

	set_key(row, COL_KEY, verdict->key);
	row_set(row, COL_CAUSE, CharGetDatum(verdict->fate.cause));
	if (verdict->fate.cause == CAUSE_REWOUND)
	{
		row_set_optional(row, COL_REORG_ID,
						 self->occasion.reorg ? self->occasion.reorg->id : NO_REORG);
		on_branch = canonical_at_or_above(chain, chunk->height);
	}
	else if (verdict->reorg_id != NO_REORG &&
			 (verdict->fate.replaced_now || verdict_is_disproved(verdict)))
	{
		row_set_int64(row, COL_REORG_ID, verdict->reorg_id);
		on_branch = verdict->rival != NULL && verdict->rival->reorg_id == verdict->reorg_id
						? verdict->rival
						: superseded_at_or_above(chain, chunk->height, verdict->reorg_id);
		if (on_branch != NULL)
			row_set_int64(row, COL_BURIAL, on_branch->peak_tip - chunk->height);
	}
	set_key(row, COL_ANCHOR_KEY, on_branch ? on_branch->hash.key : NULL);
}

/* Its rows stay in their table, so it has no height and is of no branch. */
static void
describe_updated(const Archiver *self, Chunk *chunk)
{
	const Reorg *reorg = self->occasion.reorg;

	row_set(&chunk->description, COL_CAUSE, CharGetDatum(CAUSE_UPDATED));
	row_set_optional(&chunk->description, COL_REORG_ID, reorg ? reorg->id : NO_REORG);
}

static void
store_chunks(Archiver *self)
{
	MemoryContext caller = MemoryContextSwitchTo(self->chunk_context);
	StoreWriter *writer = writer_open(ARCHIVE_TABLE);
	ListCell *cell;

	foreach (cell, self->chunks)
	{
		Chunk *chunk = lfirst(cell);
		StoreRow row = chunk->description;

		row_set_int64(&row, COL_GUARD_ID, self->guard->id);
		row_set_int64(&row, COL_HEIGHT, chunk->height);
		row_set_int64(&row, COL_ID, store_nextval(ARCHIVE_SEQUENCE));
		row_set_int64(&row, COL_PASS, self->pass);
		row_set(&row, COL_RETRACTED_AT, TimestampTzGetDatum(self->time));
		row_set_int64(&row, COL_LAYOUT_ID, encoder_layout_id(self->encoder));
		row_set_int64(&row, COL_ROW_COUNT, chunk->images.rows);
		row_set_pointer(&row, COL_IMAGES, images_finish(&chunk->images));
		writer_insert(writer, &row);
	}
	writer_close(writer);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(self->chunk_context);
	self->by_height = NULL;
	self->chunks = NIL;
	self->current = NULL;
	self->buffered = 0;
}

static Chunk *
find_chunk(Archiver *self, int64 height, Spelling spelling)
{
	MemoryContext caller = MemoryContextSwitchTo(self->chunk_context);
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(ChunksAtHeight),
					   .hcxt = self->chunk_context};
	ChunksAtHeight *entry;
	Chunk *chunk = NULL;
	ListCell *cell;
	bool found;

	if (self->by_height == NULL)
		self->by_height = hash_create("reorg_guard chunks by height", 16, &control,
									  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	entry = hash_search(self->by_height, &height, HASH_ENTER, &found);
	if (!found)
		entry->chunks = NIL;
	foreach (cell, entry->chunks)
		if (spellings_equal(((Chunk *) lfirst(cell))->spelling, spelling))
			chunk = lfirst(cell);

	if (chunk == NULL)
	{
		chunk = palloc0(sizeof(Chunk));
		chunk->height = height;
		chunk->spelling = spelling_copy(spelling);
		images_begin(&chunk->images, self->encoder);
		if (height == NO_HEIGHT)
			describe_updated(self, chunk);
		else
			describe_chunk(self, chunk);
		entry->chunks = lappend(entry->chunks, chunk);
		self->chunks = lappend(self->chunks, chunk);
		self->buffered += CHUNK_OVERHEAD_BYTES;
	}
	MemoryContextSwitchTo(caller);
	return chunk;
}

/* Keep a row of the block that has this height and hash. */
void
archive_row_at(Archiver *self, TupleTableSlot *row, int64 height, Spelling spelling)
{
	int length_before;

	if (self->encoder == NULL)
		start(self, row->tts_tupleDescriptor);
	if (self->current == NULL || self->current->height != height ||
		!spellings_equal(self->current->spelling, spelling))
		self->current = find_chunk(self, height, spelling);
	if (height != UNUSABLE_HEIGHT)
		self->highest = Max(self->highest, height);

	length_before = self->current->images.bytes.len;
	encode_row(self->encoder, row, false, &self->current->images);
	self->buffered += self->current->images.bytes.len - length_before;
	if (self->buffered >= MAX_BUFFERED_BYTES)
		store_chunks(self);
}

/* A RowCallback for DELETE ... RETURNING *, on a table that has a height. */
void
archive_row(TupleTableSlot *row, void *archiver)
{
	Archiver *self = archiver;
	Spelling spelling = {0};

	if (self->encoder == NULL)
		start(self, row->tts_tupleDescriptor);
	if (self->hash_index >= 0)
		spelling = row_spelling(row->tts_values[self->hash_index],
								row->tts_isnull[self->hash_index], self->hash_type);
	archive_row_at(self, row,
				   row_height(row->tts_values[self->height_index],
							  row->tts_isnull[self->height_index], self->height_type),
				   spelling);
}

/* A RowCallback for rows that a foreign key is about to change. */
void
archive_updated_row(TupleTableSlot *row, void *archiver)
{
	archive_row_at(archiver, row, NO_HEIGHT, (Spelling){0});
}

/* Returns the height of the highest row archived, or NO_HEIGHT. */
int64
archiver_finish(Archiver *self)
{
	if (self->chunks != NIL)
		store_chunks(self);
	MemoryContextDelete(self->context);
	return self->highest;
}

static void
return_row(Datum *values, bool *isnull, void *arg)
{
	ReturnSetInfo *result = arg;

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

SQL_FUNCTION(reorg_guard_archived_rows);

/* reorg_guard.archived_rows(NULL::tbl, guard_id, chunk_ids) */
Datum
reorg_guard_archived_rows(PG_FUNCTION_ARGS)
{
	Guard *guard;
	RowDecoder *decoder;
	ReturnSetInfo *result;
	Int64List ids = {0};

	require_arg(fcinfo, 1, "guard_id");
	guard = guard_read(PG_GETARG_INT64(1), GetActiveSnapshot());
	decoder = decoder_create(fcinfo, guard, InvalidOid);
	result = result_begin(fcinfo);
	if (!PG_ARGISNULL(2))
		ids = int64s_from_array(PG_GETARG_DATUM(2));

	for (int i = 0; i < ids.count; i++)
	{
		StoreScan scan;

		scan_begin(&scan, ARCHIVE_BY_ID, GetActiveSnapshot());
		scan_where(&scan, 1, BTEqualStrategyNumber, guard->id);
		scan_where(&scan, 2, BTEqualStrategyNumber, ids.items[i]);
		if (scan_next(&scan, ForwardScanDirection) && !column_is_null(&scan, COL_IMAGES))
		{
			bytea *images = column_copy(&scan, COL_IMAGES);

			decode_images(decoder, column_int64(&scan, COL_LAYOUT_ID), images, false,
						  return_row, result);
			pfree(images);
		}
		scan_end(&scan);
	}
	decoder_finish(decoder);
	return (Datum) 0;
}
