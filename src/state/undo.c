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

/* From the arguments guard_id, batch_ids and, if it follows, cut_id. */
Moment
moment_args(FunctionCallInfo fcinfo, int guard_arg)
{
	int batches_arg = guard_arg + 1;
	int cut_arg = guard_arg + 2;
	Moment moment = {.is_listed = !PG_ARGISNULL(batches_arg), .cut_id = NO_CUT};

	require_arg(fcinfo, guard_arg, "guard_id");
	moment.guard_id = PG_GETARG_INT64(guard_arg);
	if (moment.is_listed)
		moment.batches = int64s_from_array(PG_GETARG_DATUM(batches_arg));
	else if (cut_arg < PG_NARGS() && !PG_ARGISNULL(cut_arg))
		moment.cut_id = PG_GETARG_INT64(cut_arg);
	return moment;
}

/* The view that shows it, whose readers may see the batches since. InvalidOid if none. */
Oid
moment_view(const Moment *moment, const Guard *guard)
{
	if (moment->is_listed)
		return InvalidOid;
	return moment->cut_id == NO_CUT ? guard_view(guard) : cut_view(moment->cut_id, guard);
}

Int64List
batches_since(const Moment *moment, const Guard *guard)
{
	Loader loader = {.chain = guard->chain, .id = guard->loader_id};
	Int64List batches = {0};

	if (moment->is_listed)
		return moment->batches;
	loader.target = 1 + (moment->cut_id == NO_CUT
							 ? chain_released(guard->chain, tip_height(guard->chain))
							 : cut_height(moment->cut_id));
	loader.target = Min(loader.target, guard->held_from);
	batches_above_target(&loader, &batches);
	return batches;
}

SQL_FUNCTION(reorg_guard_undo_images);

/* reorg_guard.undo_images(NULL::tbl, guard_id, batch_ids [, cut_id]) */
Datum
reorg_guard_undo_images(PG_FUNCTION_ARGS)
{
	Moment moment = moment_args(fcinfo, 1);
	Guard *guard = guard_by_id(moment.guard_id, GetActiveSnapshot());
	Int64List batches = batches_since(&moment, guard);
	RowDecoder *decoder = decoder_create(fcinfo, guard, moment_view(&moment, guard));
	Reader reader = {0};

	decoder_require_same_key(decoder);
	reader.result = result_begin(fcinfo);
	reader.row_type = decoder_row_type(decoder);

	for (int i = 0; i < batches.count; i++)
		return_batch(&reader, decoder, guard, batches.items[i]);
	decoder_finish(decoder);
	return (Datum) 0;
}
