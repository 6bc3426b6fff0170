/*
 * store.h
 *	  Direct access to the extension's own tables.
 */
#ifndef REORG_BASE_STORE_H
#define REORG_BASE_STORE_H

#include "access/genam.h"
#include "access/stratnum.h"
#include "nodes/execnodes.h"
#include "utils/snapshot.h"

#include "base/compat.h"

#define PRIVATE_SCHEMA "reorg_guard"

#define NO_HEIGHT INT64CONST(-1)
#define MAX_HEIGHT (INT64CONST(1) << 62)

/* In place of a snapshot: all that is committed now, and our own writes. */
#define LATEST ((Snapshot) NULL)

typedef enum StoreObject
{
	CHAIN_TABLE,
	CHAIN_BY_ID,
	CHAIN_BY_NAME,
	HEADER_TABLE,
	HEADER_BY_KEY,
	HEADER_CANONICAL,
	HEADER_RIVAL,
	HEADER_CHILD,
	HEADER_WAITING,
	HEADER_UNLINKED,
	ARRIVAL_SEQUENCE,
	EVENT_TABLE,
	EVENT_BY_CHAIN,
	EVENT_SEQUENCE,
	GUARD_TABLE,
	GUARD_BY_ID,
	GUARD_BY_CHAIN,
	SUSPECT_TABLE,
	SUSPECT_BY_HEIGHT,
	SUSPECT_OWED,
	SUSPECT_UNSWEPT,
	WRITE_TABLE,
	WRITE_BY_HEIGHT,
	WRITE_SEQUENCE,
	REMOVAL_TABLE,
	REMOVAL_BY_CHAIN,
	LAYOUT_TABLE,
	LAYOUT_BY_ID,
	LAYOUT_SEQUENCE,
	ARCHIVE_TABLE,
	ARCHIVE_BY_ID,
	ARCHIVE_SEQUENCE,
	PASS_SEQUENCE,
	LOADER_TABLE,
	LOADER_BY_ID,
	LOADER_BY_NAME,
	BATCH_TABLE,
	BATCH_LIVE,
	BATCH_SEQUENCE,
	CUT_TABLE,
	CUT_BY_ID,
	CUT_BY_NAME,
	GUARD_VIEW_TABLE,
	GUARD_VIEW_BY_GUARD,
	CUT_MEMBER_TABLE,
	CUT_MEMBER_BY_GUARD,
	UNDO_TABLE,
	UNDO_BY_BATCH,
	UNDO_SEQUENCE,
	UNDO_FILTER_TABLE,
	UNDO_FILTER_BY_BATCH,
	FOLLOWER_TABLE,
	FOLLOWER_BY_CHAIN,
	ENDPOINT_TABLE,
	ENDPOINT_BY_CHAIN,
	EVENT_TABLE_TABLE,
	EVENT_TABLE_BY_CHAIN,
	LIST_CHANGE_TABLE,
	LOCAL_TABLE,
	LOCAL_BY_ID,
	STORE_OBJECTS
} StoreObject;

#define MAX_SCAN_KEYS 3
#define MAX_STORE_COLUMNS 32

typedef struct StoreScan
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	bool latest;
	IndexScanDesc desc;
	TupleTableSlot *slot; /* the current row */
	ScanKeyData keys[MAX_SCAN_KEYS];
	int nkeys;
} StoreScan;

/* Columns to write. Those not set are NULL in an insert, and kept in an update. */
typedef struct StoreRow
{
	Datum values[MAX_STORE_COLUMNS];
	bool isnull[MAX_STORE_COLUMNS];
	bool isset[MAX_STORE_COLUMNS];
} StoreRow;

typedef struct StoreWriter StoreWriter;

extern void store_init(void);
extern bool store_exists(StoreObject object);
extern Oid store_oid(StoreObject object);
extern int64 store_nextval(StoreObject sequence);

extern void scan_begin(StoreScan *scan, StoreObject index, Snapshot snapshot);
extern void scan_where(StoreScan *scan, AttrNumber column, StrategyNumber strategy,
					   int64 value);
extern void scan_where_key(StoreScan *scan, AttrNumber column, const bytea *key);
extern void scan_where_name(StoreScan *scan, AttrNumber column, const char *name);
extern bool scan_next(StoreScan *scan, ScanDirection direction);
extern bool scan_next_entry(StoreScan *scan, AttrNumber column, int64 *value);
extern bool scan_fetch(StoreScan *scan, ItemPointer tid);
extern void scan_end(StoreScan *scan);
extern bool store_has(StoreObject index, int64 value, Snapshot snapshot);

extern int column_named(const StoreScan *scan, const char *name);
extern char *column_string(const StoreScan *scan, int column);
extern void *column_copy(const StoreScan *scan, int column);

static inline Datum
column_datum(const StoreScan *scan, int column)
{
	Assert(column < scan->slot->tts_nvalid);
	return scan->slot->tts_values[column];
}

/* So too is a column that only an update will add. */
static inline bool
column_is_null(const StoreScan *scan, int column)
{
	return column >= scan->slot->tts_nvalid || scan->slot->tts_isnull[column];
}

static inline int64
column_int64(const StoreScan *scan, int column)
{
	return column_is_null(scan, column) ? -1 : DatumGetInt64(column_datum(scan, column));
}

static inline bool
column_bool(const StoreScan *scan, int column)
{
	return DatumGetBool(column_datum(scan, column));
}

extern void row_set(StoreRow *row, int column, Datum value);
extern void row_set_int64(StoreRow *row, int column, int64 value);
extern void row_set_optional(StoreRow *row, int column, int64 value);
extern void row_set_pointer(StoreRow *row, int column, const void *value);
extern void row_set_string(StoreRow *row, int column, const char *value);

extern StoreWriter *writer_open(StoreObject table);
extern ItemPointerData writer_insert(StoreWriter *writer, const StoreRow *row);
extern ItemPointerData writer_update(StoreWriter *writer, ItemPointer tid,
									 const StoreRow *row);
extern void writer_close(StoreWriter *writer);

extern ItemPointerData store_insert(StoreObject table, const StoreRow *row);
extern ItemPointerData store_update(StoreObject table, ItemPointer tid,
									const StoreRow *row);

#endif
