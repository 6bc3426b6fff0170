/*
 * capture.c
 *	  The triggers that write state tables' undo log.
 *
 * For each batch we log the rows from before it that it changed, and the keys that
 * it added. A key with a row in the log had that row; any other had none. This
 * does not depend on the order of changes, which nested statements make hard to
 * know, and a row that changes many times in a batch is logged once.
 *
 * Images are buffered until their statement ends. A buffer is only ever stored by
 * the subtransaction that filled it, so that both are rolled back together.
 *
 * Each chain that shares a table has triggers of its own, which pass over the others'
 * rows. A row that moves between two is deleted from one and inserted into the other.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/invalidation.h"
#include "base/query.h"
#include "image/image.h"
#include "state/capture.h"
#include "state/chain_test.h"
#include "state/key_filter.h"
#include "state/strays.h"

#define MAX_PENDING 64

/* In place of a command id, so that it sorts first: the row is from before the batch. */
#define BEFORE_BATCH INT64CONST(-1)

/* The batch to which a loader's writes now belong. */
typedef struct OpenBatch
{
	int64 loader_id;
	int64 batch_id;
	bool logged;
	CommandId first_command;
	SubTransactionId subtransaction;
} OpenBatch;

/* A state table or a partition that this transaction has written, for one guard. */
typedef struct Source
{
	Oid relid;
	Oid trigger;
	Guard *guard;
	ChainTest *chain_test; /* NULL if every row is the chain's */
	RowEncoder *encoder;   /* NULL until one of the chain's rows is logged */
	StateKey *key;
	AttrNumber key_columns[INDEX_MAX_KEYS]; /* in this table */
	bool has_parent;
} Source;

typedef struct PendingUndo
{
	Source *source;
	int64 batch_id;
	int64 command;
	bool existed;
	SubTransactionId subtransaction;
	Images images;
} PendingUndo;

/* All in TopTransactionContext. */
static List *open_batches = NIL;
static List *sources = NIL;
static List *pending = NIL;

static CommandId first_uncaptured_command = FirstCommandId;
static uint64 changes_captured = 0;

static void
at_transaction_end(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		/* Only if a statement trigger was disabled. */
		if (pending != NIL)
		{
			PushActiveSnapshot(GetTransactionSnapshot());
			capture_flush();
			PopActiveSnapshot();
		}
		filters_store();
		return;
	}
	filters_forget();
	open_batches = sources = pending = NIL;
	first_uncaptured_command = FirstCommandId;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	ListCell *cell;

	if (event != SUBXACT_EVENT_ABORT_SUB && event != SUBXACT_EVENT_COMMIT_SUB)
		return;
	foreach (cell, pending)
	{
		PendingUndo *undo = lfirst(cell);

		if (undo->subtransaction == ended && event == SUBXACT_EVENT_COMMIT_SUB)
			undo->subtransaction = parent;
		else if (undo->subtransaction == ended)
			pending = foreach_delete_current(pending, cell);
	}
	if (event == SUBXACT_EVENT_COMMIT_SUB)
		return;

	while (open_batches != NIL &&
		   ((OpenBatch *) llast(open_batches))->subtransaction >= ended)
		open_batches = list_delete_last(open_batches);

	/* Their layouts may have been rolled back. */
	sources = NIL;
}

static void
forget_source(Datum arg, Oid relid)
{
	ListCell *cell;

	foreach (cell, sources)
		if (!OidIsValid(relid) || ((Source *) lfirst(cell))->relid == relid)
			sources = foreach_delete_current(sources, cell);
}

void
capture_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
	on_relation_change(forget_source);
}

static OpenBatch *
find_open_batch(int64 loader_id)
{
	for (int i = list_length(open_batches) - 1; i >= 0; i--)
		if (((OpenBatch *) list_nth(open_batches, i))->loader_id == loader_id)
			return list_nth(open_batches, i);
	return NULL;
}

/* NO_BATCH closes the loader's batch. */
void
capture_open_batch(int64 loader_id, int64 batch_id, bool logged)
{
	OpenBatch *batch = find_open_batch(loader_id);

	if (batch == NULL || batch->subtransaction != GetCurrentSubTransactionId())
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		batch = palloc(sizeof(OpenBatch));
		open_batches = lappend(open_batches, batch);
		MemoryContextSwitchTo(caller);
	}
	/* The statement that advances may also be the one that writes. */
	*batch = (OpenBatch){loader_id, batch_id, logged,
						 Max(GetActiveSnapshot()->curcid, first_uncaptured_command),
						 GetCurrentSubTransactionId()};
}

/* Only differences mean anything. */
uint64
capture_count(void)
{
	return changes_captured;
}

/* Store what this subtransaction has buffered. */
void
capture_flush(void)
{
	StoreWriter *writer = NULL;
	ListCell *cell;

	foreach (cell, pending)
	{
		PendingUndo *undo = lfirst(cell);
		StoreRow row = {0};

		if (undo->subtransaction != GetCurrentSubTransactionId())
			continue;
		if (writer == NULL)
			writer = writer_open(UNDO_TABLE);

		row_set_int64(&row, UNDO_GUARD_ID, undo->source->guard->id);
		row_set_int64(&row, UNDO_BATCH_ID, undo->batch_id);
		row_set_int64(&row, UNDO_ID, store_nextval(UNDO_SEQUENCE));
		row_set_int64(&row, UNDO_COMMAND, undo->command);
		row_set_int64(&row, UNDO_LAYOUT_ID, encoder_layout_id(undo->source->encoder));
		row_set_int64(&row, UNDO_ROW_COUNT, undo->images.rows);
		row_set(&row, UNDO_EXISTED, BoolGetDatum(undo->existed));
		row_set_pointer(&row, UNDO_IMAGES, images_finish(&undo->images));
		writer_insert(writer, &row);

		pending = foreach_delete_current(pending, cell);
		images_free(&undo->images);
		pfree(undo);
	}
	if (writer != NULL)
		writer_close(writer);
}

static Source *
find_source(const TriggerData *trigger)
{
	Relation table = trigger->tg_relation;
	MemoryContext caller;
	Source *source;
	ListCell *cell;

	foreach (cell, sources)
		if (((Source *) lfirst(cell))->trigger == trigger->tg_trigger->tgoid)
			return lfirst(cell);

	caller = MemoryContextSwitchTo(TopTransactionContext);
	source = palloc(sizeof(Source));
	source->relid = RelationGetRelid(table);
	source->trigger = trigger->tg_trigger->tgoid;
	source->guard = guard_of_trigger(trigger, GUARD_STATE);
	source->chain_test = chain_test_create(source->guard, table);
	source->encoder = NULL;
	source->has_parent = has_superclass(source->relid);
	sources = lappend(sources, source);
	MemoryContextSwitchTo(caller);
	return source;
}

/* Only when needed, so that one chain's loader stores no layout for another. */
static inline void
make_encoder(Source *source, TupleDesc rows)
{
	if (unlikely(source->encoder == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		source->key = state_key_of(source->guard->relid);
		for (int i = 0; i < source->key->ncolumns; i++)
			source->key_columns[i] =
				(AttrNumber) SPI_fnumber(rows, source->key->columns[i].name);
		source->encoder = encoder_create(source->guard, rows);
		MemoryContextSwitchTo(caller);
	}
}

static void
log_image(Source *source, int64 batch_id, int64 command, bool existed, TupleTableSlot *row)
{
	SubTransactionId subtransaction = GetCurrentSubTransactionId();
	PendingUndo *undo = NULL;

	for (int i = list_length(pending) - 1; i >= 0 && undo == NULL; i--)
	{
		PendingUndo *other = list_nth(pending, i);

		if (other->source == source && other->command == command &&
			other->existed == existed && other->batch_id == batch_id &&
			other->subtransaction == subtransaction)
			undo = other;
	}
	if (undo == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		undo = palloc(sizeof(PendingUndo));
		*undo = (PendingUndo){source, batch_id, command, existed, subtransaction};
		images_begin(&undo->images, source->encoder);
		pending = lappend(pending, undo);
		MemoryContextSwitchTo(caller);
	}

	encode_row(source->encoder, row, !existed, &undo->images);
	if (undo->images.bytes.len >= IMAGE_RUN_BYTES || list_length(pending) > MAX_PENDING)
		capture_flush();
}

static void
log_saved_row(TupleTableSlot *row, void *arg)
{
	Source *source = arg;

	make_encoder(source, row->tts_tupleDescriptor);
	log_image(source, DatumGetInt64(row->tts_values[0]), DatumGetInt64(row->tts_values[1]),
			  true, row);
}

/* Log the rows of a query. Each has its batch, its command, and the table's columns. */
void
capture_saved_rows(Guard *guard, const char *query)
{
	Source source = {.guard = guard};

	query_run(query, NO_SQL_ARGS, QUERY_READ_LATEST, log_saved_row, &source);
	capture_flush();
}

static bool
predates(HeapTupleHeader version, const OpenBatch *batch)
{
	return !TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(version)) ||
		   HeapTupleHeaderGetCmin(version) < batch->first_command;
}

static void
log_version(Source *source, int64 batch_id, int64 command, bool existed,
			TupleTableSlot *row)
{
	Datum key[INDEX_MAX_KEYS];
	bool isnull;

	for (int i = 0; i < source->key->ncolumns; i++)
		key[i] = slot_getattr(row, source->key_columns[i], &isnull);
	filter_note(source->guard->id, batch_id, source->key, key);
	log_image(source, batch_id, command, existed, row);
}

/* "before" and "after" are the row's versions, each NULL unless it is the chain's. */
static void
log_change(Source *source, const OpenBatch *batch, CommandId command,
		   const TriggerData *trigger, TupleTableSlot *before, TupleTableSlot *after)
{
	/* A rewrite makes old rows look new. Then all are logged, and commands order them. */
	bool rewritten = relation_was_rewritten(trigger->tg_relation);
	int64 order = rewritten ? command : 0;

	make_encoder(source, RelationGetDescr(trigger->tg_relation));
	if (before != NULL && predates(trigger->tg_trigtuple->t_data, batch))
		log_version(source, batch->batch_id, BEFORE_BATCH, true, before);
	else if (before != NULL && rewritten)
		log_version(source, batch->batch_id, order, true, before);
	if (after != NULL &&
		(before == NULL || encoder_keys_differ(source->encoder, before, after)))
		log_version(source, batch->batch_id, order, false, after);
}

static OpenBatch *
require_batch(const Guard *guard, bool updated)
{
	OpenBatch *batch = find_open_batch(guard->loader_id);

	if (batch == NULL || batch->batch_id == NO_BATCH)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot write to state table %s outside a batch",
					guard_table_name(guard)),
			 guard->chain_column
				 ? errdetail("The row belongs to chain \"%s\".", guard->chain->name)
				 : 0,
			 errhint(
				 "Call reorg_advance() for its loader first, in the same transaction.%s",
				 updated ? " To fill a new column, call reorg_fill_column(table, "
						   "column, expression)."
						 : "")));
	return batch;
}

static void
capture_row(const TriggerData *trigger)
{
	Source *source = find_source(trigger);
	bool inserted = TRIGGER_FIRED_BY_INSERT(trigger->tg_event);
	bool updated = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event);
	TupleTableSlot *before = inserted ? NULL : trigger->tg_trigslot;
	TupleTableSlot *after = inserted  ? trigger->tg_trigslot
							: updated ? trigger->tg_newslot
									  : NULL;
	HeapTupleHeader version = trigger->tg_trigtuple->t_data;
	CommandId command =
		inserted ? HeapTupleHeaderGetCmin(version) : HeapTupleHeaderGetCmax(version);
	OpenBatch *batch;

	if (source->chain_test != NULL)
	{
		before = row_if_of_chain(source->chain_test, before);
		after = row_if_of_chain(source->chain_test, after);
		if (before == NULL && after == NULL)
			return;
	}

	batch = require_batch(source->guard, updated);
	first_uncaptured_command = Max(first_uncaptured_command, command + 1);
	if (!batch->logged)
		return;

	strays_note_capture(source->guard->id);
	changes_captured++;
	log_change(source, batch, command, trigger, before, after);

	/* The statement may name another table of the tree, and fire no trigger of ours. */
	if (source->has_parent)
		capture_flush();
}

/* A detached partition loses its row trigger, and keeps the one for TRUNCATE. */
static bool
captures_rows(const TriggerData *trigger)
{
	const TriggerDesc *all = trigger->tg_relation->trigdesc;

	for (int i = 0; i < all->numtriggers; i++)
		if (all->triggers[i].tgfoid == trigger->tg_trigger->tgfoid &&
			TRIGGER_FOR_ROW(all->triggers[i].tgtype))
			return true;
	return false;
}

SQL_FUNCTION(reorg_guard_capture);

/* AFTER each row, AFTER each statement, and BEFORE TRUNCATE. */
Datum
reorg_guard_capture(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("reorg_guard.capture() must be called as a trigger")));

	/* A subscriber receives the undo log along with the changes. */
	if (IsLogicalWorker() ||
		(TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event) && !captures_rows(trigger)))
		return PointerGetDatum(NULL);
	if (TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot truncate state table \"%s\"",
							   RelationGetRelationName(trigger->tg_relation)),
						errdetail("A reorg could not undo it."),
						errhint("Use DELETE within a batch, or unguard the table first.")));
	if (!TRIGGER_FIRED_AFTER(trigger->tg_event))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("reorg_guard.capture() must be fired AFTER a change")));

	if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		capture_row(trigger);
	else
		capture_flush();
	return PointerGetDatum(NULL);
}
