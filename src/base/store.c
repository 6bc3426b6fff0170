/*
 * store.c
 *	  Direct access to the extension's own tables.
 *
 * Recording a header and opening a view each take a handful of index lookups,
 * which SPI would make several times as expensive. Nothing here checks
 * privileges.
 *
 * Readers pass their query's snapshot. Writers take a lock and then pass
 * LATEST; above READ COMMITTED, meeting a row that the transaction's own
 * snapshot cannot see is a serialization failure.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/sequence.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "access/htup_details.h"
#include "base/invalidation.h"
#include "base/store.h"
#include "base/version.h"

struct StoreWriter
{
	EState *estate;
	ResultRelInfo *target;
	TupleTableSlot *new_row;
	TupleTableSlot *old_row;
};

typedef struct ObjectInfo
{
	const char *name;
	StoreObject table;		 /* of an index */
	const char *former_name; /* until an update renames it */
} ObjectInfo;

static const ObjectInfo objects[STORE_OBJECTS] = {
	[CHAIN_TABLE] = {"chain"},
	[CHAIN_BY_ID] = {"chain_by_id", CHAIN_TABLE, "chain_pkey"},
	[CHAIN_BY_NAME] = {"chain_by_name", CHAIN_TABLE, "chain_name_key"},
	[HEADER_TABLE] = {"header"},
	[HEADER_BY_KEY] = {"header_pkey", HEADER_TABLE},
	[HEADER_CANONICAL] = {"header_canonical", HEADER_TABLE},
	[HEADER_RIVAL] = {"header_rival", HEADER_TABLE},
	[HEADER_CHILD] = {"header_child", HEADER_TABLE},
	[HEADER_WAITING] = {"header_waiting", HEADER_TABLE},
	[HEADER_UNLINKED] = {"header_unlinked", HEADER_TABLE},
	[ARRIVAL_SEQUENCE] = {"arrival_seq"},
	[EVENT_TABLE] = {"event"},
	[EVENT_BY_CHAIN] = {"event_chain", EVENT_TABLE},
	[EVENT_SEQUENCE] = {"event_id_seq"},
	[GUARD_TABLE] = {"guard"},
	[GUARD_BY_ID] = {"guard_by_id", GUARD_TABLE, "guard_pkey"},
	[GUARD_BY_CHAIN] = {"guard_chain", GUARD_TABLE},
	[SUSPECT_TABLE] = {"suspect"},
	[SUSPECT_BY_HEIGHT] = {"suspect_pkey", SUSPECT_TABLE},
	[SUSPECT_OWED] = {"suspect_owed", SUSPECT_TABLE},
	[SUSPECT_UNSWEPT] = {"suspect_unswept", SUSPECT_TABLE},
	[WRITE_TABLE] = {"write"},
	[WRITE_BY_HEIGHT] = {"write_pkey", WRITE_TABLE},
	[WRITE_SEQUENCE] = {"write_id_seq"},
	[REMOVAL_TABLE] = {"removal"},
	[REMOVAL_BY_CHAIN] = {"removal_pkey", REMOVAL_TABLE},
	[LAYOUT_TABLE] = {"layout"},
	[LAYOUT_BY_ID] = {"layout_pkey", LAYOUT_TABLE},
	[LAYOUT_SEQUENCE] = {"layout_id_seq"},
	[ARCHIVE_TABLE] = {"archive"},
	[ARCHIVE_BY_ID] = {"archive_pkey", ARCHIVE_TABLE},
	[ARCHIVE_SEQUENCE] = {"archive_id_seq"},
	[PASS_SEQUENCE] = {"pass_seq"},
	[LOADER_TABLE] = {"loader"},
	[LOADER_BY_ID] = {"loader_pkey", LOADER_TABLE},
	[LOADER_BY_NAME] = {"loader_chain_id_name_key", LOADER_TABLE},
	[BATCH_TABLE] = {"batch"},
	[BATCH_LIVE] = {"batch_live", BATCH_TABLE},
	[BATCH_SEQUENCE] = {"batch_id_seq"},
	[CUT_TABLE] = {"cut"},
	[CUT_BY_ID] = {"cut_by_id", CUT_TABLE},
	[CUT_BY_NAME] = {"cut_by_name", CUT_TABLE},
	[GUARD_VIEW_TABLE] = {"guard_view"},
	[GUARD_VIEW_BY_GUARD] = {"guard_view_pkey", GUARD_VIEW_TABLE},
	[CUT_MEMBER_TABLE] = {"cut_table"},
	[CUT_MEMBER_BY_GUARD] = {"cut_table_pkey", CUT_MEMBER_TABLE},
	[UNDO_TABLE] = {"undo"},
	[UNDO_BY_BATCH] = {"undo_pkey", UNDO_TABLE},
	[UNDO_SEQUENCE] = {"undo_id_seq"},
	[UNDO_FILTER_TABLE] = {"undo_filter"},
	[UNDO_FILTER_BY_BATCH] = {"undo_filter_pkey", UNDO_FILTER_TABLE},
	[FOLLOWER_TABLE] = {"follower"},
	[FOLLOWER_BY_CHAIN] = {"follower_by_chain", FOLLOWER_TABLE, "follower_pkey"},
	[ENDPOINT_TABLE] = {"endpoint"},
	[ENDPOINT_BY_CHAIN] = {"endpoint_pkey", ENDPOINT_TABLE},
	[EVENT_TABLE_TABLE] = {"event_table"},
	[EVENT_TABLE_BY_CHAIN] = {"event_table_pkey", EVENT_TABLE_TABLE},
	[LIST_CHANGE_TABLE] = {"list_change"},
	[LOCAL_TABLE] = {"local_value"},
	[LOCAL_BY_ID] = {"local_value_by_id", LOCAL_TABLE},
};

static Oid object_oids[STORE_OBJECTS];
static bool is_checked[STORE_OBJECTS];

static void
forget_oids(Datum arg, Oid relid)
{
	for (int i = 0; i < STORE_OBJECTS; i++)
		if (!OidIsValid(relid) || object_oids[i] == relid)
		{
			object_oids[i] = InvalidOid;
			is_checked[i] = false;
		}
}

void
store_init(void)
{
	on_relation_change(forget_oids);
}

static Oid
look_up(StoreObject object)
{
	const ObjectInfo *info = &objects[object];
	Oid schema = get_namespace_oid(PRIVATE_SCHEMA, false);
	Oid oid = get_relname_relid(info->name, schema);

	if (!OidIsValid(oid) && info->former_name != NULL)
		oid = get_relname_relid(info->former_name, schema);
	return object_oids[object] = oid;
}

/* False of what only an update will add. */
bool
store_exists(StoreObject object)
{
	return OidIsValid(object_oids[object]) || OidIsValid(look_up(object));
}

Oid
store_oid(StoreObject object)
{
	if (!store_exists(object))
	{
		require_current_schema();
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation \"%s.%s\" does not exist", PRIVATE_SCHEMA,
							   objects[object].name),
						errhint("Objects in that schema must not be renamed.")));
	}
	return object_oids[object];
}

/* Callers go by the places of columns, so a table that was altered would be misread. */
static Relation
open_table(StoreObject object, LOCKMODE mode)
{
	Relation table = table_open(store_oid(object), mode);
	TupleDesc columns = RelationGetDescr(table);

	for (int i = 0; unlikely(!is_checked[object]) && i < columns->natts; i++)
		if (TupleDescAttr(columns, i)->attisdropped)
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("the columns of %s.%s have been changed", PRIVATE_SCHEMA,
								   objects[object].name),
							errhint("Tables in that schema must not be altered.")));
	is_checked[object] = true;
	return table;
}

int64
store_nextval(StoreObject sequence)
{
	return nextval_internal(store_oid(sequence), false);
}

void
scan_begin(StoreScan *scan, StoreObject index, Snapshot snapshot)
{
	scan->table = open_table(objects[index].table, AccessShareLock);
	require_readable_schema();
	scan->index = index_open(store_oid(index), AccessShareLock);
	scan->latest = snapshot == LATEST;
	scan->snapshot = scan->latest ? RegisterSnapshot(GetLatestSnapshot()) : snapshot;
	scan->desc = NULL;
	scan->slot = NULL;
	scan->nkeys = 0;
}

void
scan_where(StoreScan *scan, AttrNumber column, StrategyNumber strategy, int64 value)
{
	static const RegProcedure comparisons[] = {
		[BTLessStrategyNumber] = F_INT8LT,	  [BTLessEqualStrategyNumber] = F_INT8LE,
		[BTEqualStrategyNumber] = F_INT8EQ,	  [BTGreaterEqualStrategyNumber] = F_INT8GE,
		[BTGreaterStrategyNumber] = F_INT8GT,
	};

	Assert(scan->nkeys < MAX_SCAN_KEYS && scan->desc == NULL);
	ScanKeyInit(&scan->keys[scan->nkeys++], column, strategy, comparisons[strategy],
				Int64GetDatum(value));
}

void
scan_where_key(StoreScan *scan, AttrNumber column, const bytea *key)
{
	ScanKeyInit(&scan->keys[scan->nkeys++], column, BTEqualStrategyNumber, F_BYTEAEQ,
				PointerGetDatum(key));
}

void
scan_where_name(StoreScan *scan, AttrNumber column, const char *name)
{
	ScanKeyInit(&scan->keys[scan->nkeys++], column, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name));
}

static void
start_index_scan(StoreScan *scan, bool want_entries)
{
	scan->desc = begin_index_scan(scan->table, scan->index, scan->snapshot, scan->nkeys);
	scan->desc->xs_want_itup = want_entries;
	index_rescan(scan->desc, scan->keys, scan->nkeys, NULL, 0);
}

static TupleTableSlot *
scan_slot(StoreScan *scan)
{
	if (scan->slot == NULL)
		scan->slot = table_slot_create(scan->table, NULL);
	return scan->slot;
}

static void
accept_row(StoreScan *scan)
{
	if (scan->latest && IsolationUsesXactSnapshot())
	{
		HeapTuple tuple = ExecFetchSlotHeapTuple(scan->slot, false, NULL);
		TransactionId xmin = HeapTupleHeaderGetXmin(tuple->t_data);

		if (!TransactionIdIsCurrentTransactionId(xmin) &&
			XidInMVCCSnapshot(xmin, GetTransactionSnapshot()))
			ereport(ERROR,
					(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					 errmsg("could not serialize access because the chain has changed"),
					 errdetail("It changed after this transaction took its snapshot."),
					 errhint("Retry the transaction.")));
	}
	slot_getallattrs(scan->slot);
}

bool
scan_next(StoreScan *scan, ScanDirection direction)
{
	CHECK_FOR_INTERRUPTS();
	if (scan->desc == NULL)
		start_index_scan(scan, false);
	if (!index_getnext_slot(scan->desc, direction, scan_slot(scan)))
		return false;
	accept_row(scan);
	return true;
}

/* Read a bigint from the next index entry, whether or not its row is visible. */
bool
scan_next_entry(StoreScan *scan, AttrNumber column, int64 *value)
{
	bool isnull;

	if (scan->desc == NULL)
		start_index_scan(scan, true);
	if (index_getnext_tid(scan->desc, ForwardScanDirection) == NULL)
		return false;
	*value = DatumGetInt64(
		index_getattr(scan->desc->xs_itup, column, scan->desc->xs_itupdesc, &isnull));
	return true;
}

/* Go to a row that this transaction saw before. False if it has been replaced. */
bool
scan_fetch(StoreScan *scan, ItemPointer tid)
{
	if (!table_tuple_fetch_row_version(scan->table, tid, scan->snapshot, scan_slot(scan)))
		return false;
	accept_row(scan);
	return true;
}

void
scan_end(StoreScan *scan)
{
	if (scan->desc != NULL)
		index_endscan(scan->desc);
	if (scan->slot != NULL)
		ExecDropSingleTupleTableSlot(scan->slot);
	if (scan->latest)
		UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->table, NoLock);
}

/* Has any row this value in the index's first column? */
bool
store_has(StoreObject index, int64 value, Snapshot snapshot)
{
	StoreScan scan;
	bool found;

	scan_begin(&scan, index, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, value);
	found = scan_next(&scan, ForwardScanDirection);
	scan_end(&scan);
	return found;
}

/* For a table whose columns an update moves. One that it lacks reads as NULL. */
int
column_named(const StoreScan *scan, const char *name)
{
	int number = SPI_fnumber(RelationGetDescr(scan->table), name);

	return number > 0 ? number - 1 : MaxHeapAttributeNumber;
}

char *
column_string(const StoreScan *scan, int column)
{
	if (column_is_null(scan, column))
		return NULL;
	return TextDatumGetCString(column_datum(scan, column));
}

/* A detoasted copy of a variable-length column, or NULL. */
void *
column_copy(const StoreScan *scan, int column)
{
	if (column_is_null(scan, column))
		return NULL;
	return PG_DETOAST_DATUM_COPY(column_datum(scan, column));
}

void
row_set(StoreRow *row, int column, Datum value)
{
	Assert(column >= 0 && column < MAX_STORE_COLUMNS);
	row->values[column] = value;
	row->isnull[column] = false;
	row->isset[column] = true;
}

void
row_set_int64(StoreRow *row, int column, int64 value)
{
	row_set(row, column, Int64GetDatum(value));
}

/* The inverse of column_int64(): -1 is stored as NULL. */
void
row_set_optional(StoreRow *row, int column, int64 value)
{
	row_set_int64(row, column, value);
	row->isnull[column] = value == -1;
}

void
row_set_pointer(StoreRow *row, int column, const void *value)
{
	row_set(row, column, PointerGetDatum(value));
	row->isnull[column] = value == NULL;
}

void
row_set_string(StoreRow *row, int column, const char *value)
{
	row_set_pointer(row, column, value ? cstring_to_text(value) : NULL);
}

StoreWriter *
writer_open(StoreObject table)
{
	Relation relation = open_table(table, RowExclusiveLock);
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	StoreWriter *writer = palloc(sizeof(StoreWriter));

	require_current_schema();
	writer->estate = estate;
	writer->target = makeNode(ResultRelInfo);
	InitResultRelInfo(writer->target, relation, 0, NULL, 0);
	ExecOpenIndices(writer->target, false);
	writer->new_row = table_slot_create(relation, &estate->es_tupleTable);
	writer->old_row = table_slot_create(relation, &estate->es_tupleTable);
	estate->es_snapshot = SnapshotAny;

	MemoryContextSwitchTo(caller);
	return writer;
}

static void
fetch_old_row(StoreWriter *writer, ItemPointer tid)
{
	if (!table_tuple_fetch_row_version(writer->target->ri_RelationDesc, tid, SnapshotAny,
									   writer->old_row))
		elog(ERROR, "could not fetch a row of \"%s\"",
			 RelationGetRelationName(writer->target->ri_RelationDesc));
}

static ItemPointerData
write_row(StoreWriter *writer, const StoreRow *row, TupleTableSlot *old)
{
	TupleTableSlot *slot = ExecClearTuple(writer->new_row);
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		if (i < MAX_STORE_COLUMNS && row->isset[i])
		{
			slot->tts_values[i] = row->values[i];
			slot->tts_isnull[i] = row->isnull[i];
		}
		else if (old != NULL)
			slot->tts_values[i] = slot_getattr(old, i + 1, &slot->tts_isnull[i]);
		else
			slot->tts_isnull[i] = true;
	}
	ExecStoreVirtualTuple(slot);

	if (old == NULL)
		ExecSimpleRelationInsert(writer->target, writer->estate, slot);
	else
		ExecSimpleRelationUpdate(writer->target, writer->estate, NULL, old, slot);

	ResetPerTupleExprContext(writer->estate);
	MemoryContextSwitchTo(caller);
	return slot->tts_tid;
}

ItemPointerData
writer_insert(StoreWriter *writer, const StoreRow *row)
{
	return write_row(writer, row, NULL);
}

ItemPointerData
writer_update(StoreWriter *writer, ItemPointer tid, const StoreRow *row)
{
	fetch_old_row(writer, tid);
	return write_row(writer, row, writer->old_row);
}

/* Close a writer, and make its rows visible to LATEST. */
void
writer_close(StoreWriter *writer)
{
	EState *estate = writer->estate;

	ExecCloseIndices(writer->target);
	ExecResetTupleTable(estate->es_tupleTable, false);
	table_close(writer->target->ri_RelationDesc, NoLock);
	FreeExecutorState(estate);
	CommandCounterIncrement();
}

ItemPointerData
store_insert(StoreObject table, const StoreRow *row)
{
	StoreWriter *writer = writer_open(table);
	ItemPointerData tid = writer_insert(writer, row);

	writer_close(writer);
	return tid;
}

ItemPointerData
store_update(StoreObject table, ItemPointer tid, const StoreRow *row)
{
	StoreWriter *writer = writer_open(table);
	ItemPointerData new_tid = writer_update(writer, tid, row);

	writer_close(writer);
	return new_tid;
}
