/*
 * undo.c
 *	  Take a state table back through its undo log.
 *
 * The statements are in schema/retract/undo.sql. Ordinary triggers and foreign keys are
 * silent while they run: the table returns to a state that it was in, and whatever
 * its triggers wrote then has its own undo. Keys to other loaders' tables are
 * checked afterwards.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "base/identity.h"
#include "base/result.h"
#include "catalog/cut.h"
#include "catalog/loader.h"
#include "image/image.h"
#include "state/capture.h"
#include "state/undo.h"

static void
scan_batch(StoreScan *scan, const Guard *guard, int64 batch_id, Snapshot snapshot)
{
	scan_begin(scan, UNDO_BY_BATCH, snapshot);
	scan_where(scan, 1, BTEqualStrategyNumber, guard->id);
	scan_where(scan, 2, BTEqualStrategyNumber, batch_id);
}

bool
undo_has_batch(const Guard *guard, int64 batch_id)
{
	StoreScan scan;
	bool found;

	scan_batch(&scan, guard, batch_id, LATEST);
	found = scan_next(&scan, ForwardScanDirection);
	scan_end(&scan);
	return found;
}

/* Fail with 40001 if reorg_fill_column() has replaced images since our snapshot. */
static void
require_fresh_images(const Guard *guard, Int64List batches)
{
	LockRelationOid(guard->relid, RowExclusiveLock);
	for (int i = 0; i < batches.count; i++)
	{
		StoreScan scan;

		scan_batch(&scan, guard, batches.items[i], LATEST);
		while (scan_next(&scan, ForwardScanDirection))
			;
		scan_end(&scan);
	}
}

void
undo_batches(const Guard *guard, Int64List batches)
{
	bool touched = false;
	int guc_level;

	for (int i = 0; i < batches.count && !touched; i++)
		touched = undo_has_batch(guard, batches.items[i]);
	if (!touched)
		return;
	if (IsolationUsesXactSnapshot())
		require_fresh_images(guard, batches);

	guc_level = NewGUCNestLevel();
	set_local("session_replication_role", "replica");
	private_run("SELECT reorg_guard.undo_batches($1, $2)",
				SQL_ARGS(int64_arg(guard->id), int64s_arg(batches)), NULL, NULL);
	AtEOXact_GUC(false, guc_level);
}

/* Once every table is back: archive what the undo replaced, and check foreign keys. */
void
undo_finish(const Guard *guard, int64 undo_batch, int64 position, int64 reorg_id)
{
	private_run("SELECT reorg_guard.finish_undo($1, $2, $3, nullif($4, -1))",
				SQL_ARGS(int64_arg(guard->id), int64_arg(undo_batch), int64_arg(position),
						 int64_arg(reorg_id)),
				NULL, NULL);
}

/* The columns of reorg_guard.undo_images(). */
enum
{
	COL_BATCH,
	COL_COMMAND,
	COL_EXISTED,
	COL_IMAGE
};

typedef struct Reader
{
	ReturnSetInfo *result;
	TupleDesc row_type;
	StoreRow row;
} Reader;

static void
return_image(Datum *values, bool *isnull, void *arg)
{
	Reader *reader = arg;

	row_set(&reader->row, COL_IMAGE,
			HeapTupleGetDatum(heap_form_tuple(reader->row_type, values, isnull)));
	result_add(reader->result, &reader->row);
}

static void
return_batch(Reader *reader, RowDecoder *decoder, const Guard *guard, int64 batch_id)
{
	StoreScan scan;

	scan_batch(&scan, guard, batch_id, GetActiveSnapshot());
	while (scan_next(&scan, ForwardScanDirection))
	{
		bytea *images = column_copy(&scan, UNDO_IMAGES);
		bool existed = column_bool(&scan, UNDO_EXISTED);

		row_set_int64(&reader->row, COL_BATCH, batch_id);
		row_set_int64(&reader->row, COL_COMMAND, column_int64(&scan, UNDO_COMMAND));
		row_set(&reader->row, COL_EXISTED, BoolGetDatum(existed));
		decode_images(decoder, column_int64(&scan, UNDO_LAYOUT_ID), images, !existed,
					  return_image, reader);
		pfree(images);
	}
	scan_end(&scan);
}

static Int64List
batches_above(const Guard *guard, int64 height)
{
	Loader loader = {.chain = guard->chain, .id = guard->loader_id, .target = height + 1};
	Int64List batches = {0};

	batches_above_target(&loader, &batches);
	return batches;
}

SQL_FUNCTION(reorg_guard_undo_images);

/*
 * reorg_guard.undo_images(NULL::tbl, guard_id, batch_ids [, cut_id]). With NULL it reads
 * the batches that are not released yet, or above the cut, which readers of that view may
 * too.
 */
Datum
reorg_guard_undo_images(PG_FUNCTION_ARGS)
{
	Reader reader = {0};
	RowDecoder *decoder;
	Int64List batches;
	Oid view = InvalidOid;
	Guard *guard;

	require_arg(fcinfo, 1, "guard_id");
	guard = guard_by_id(PG_GETARG_INT64(1), GetActiveSnapshot());
	if (!PG_ARGISNULL(2))
		batches = int64s_from_array(PG_GETARG_DATUM(2));
	else if (PG_NARGS() > 3 && !PG_ARGISNULL(3))
	{
		view = cut_view(PG_GETARG_INT64(3), guard);
		batches = batches_above(guard, cut_height(PG_GETARG_INT64(3), GetActiveSnapshot()));
	}
	else
	{
		view = guard->view;
		batches =
			batches_above(guard, chain_released(guard->chain, tip_height(guard->chain)));
	}
	decoder = decoder_create(fcinfo, guard, view);
	decoder_require_same_key(decoder);
	reader.result = result_begin(fcinfo);
	reader.row_type = decoder_row_type(decoder);

	for (int i = 0; i < batches.count; i++)
		return_batch(&reader, decoder, guard, batches.items[i]);
	decoder_finish(decoder);
	return (Datum) 0;
}
