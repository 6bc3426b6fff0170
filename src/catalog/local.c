/*
 * local.c
 *	  Values that must not leave this database.
 *
 * schema/chain/local.sql says how they are kept in.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "catalog/local.h"

/* A row must fit a page, since the column has no TOAST. */
#define PART_BYTES (BLCKSZ / 2)

/* The columns of reorg_guard.local_value. */
enum
{
	COL_ID,
	COL_KIND,
	COL_PART,
	COL_VALUE,
	COLUMNS
};

/* NULL if there is none. */
char *
local_text(const char *kind, int64 id, Snapshot snapshot)
{
	StringInfoData value;
	StoreScan scan;

	initStringInfo(&value);
	scan_begin(&scan, LOCAL_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, id);
	scan_where_name(&scan, 2, kind);
	while (scan_next(&scan, ForwardScanDirection) && !column_is_null(&scan, COL_VALUE))
		appendStringInfoString(&value, column_string(&scan, COL_VALUE));
	scan_end(&scan);
	return value.len > 0 ? value.data : NULL;
}

SQL_FUNCTION(reorg_guard_add_local);

/*
 * reorg_guard.add_local(kind, id, value). An INSERT would put NULL in the generated column,
 * and show the row to logical decoding.
 */
Datum
reorg_guard_add_local(PG_FUNCTION_ARGS)
{
	Relation table = table_open(store_oid(LOCAL_TABLE), RowExclusiveLock);
	Relation index = index_open(store_oid(LOCAL_BY_ID), RowExclusiveLock);
	const char *rest = text_to_cstring(PG_GETARG_TEXT_PP(2));
	int left = (int) strlen(rest);

	PreventCommandIfReadOnly("a change to a local value");
	for (int part = 0; left > 0; part++)
	{
		int length = pg_mbcliplen(rest, left, PART_BYTES);
		Datum values[COLUMNS] = {PG_GETARG_DATUM(1), PG_GETARG_DATUM(0),
								 Int32GetDatum(part),
								 PointerGetDatum(cstring_to_text_with_len(rest, length))};
		bool isnull[COLUMNS] = {0};
		HeapTuple row = heap_form_tuple(RelationGetDescr(table), values, isnull);

		heap_insert(table, row, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
		(void) index_insert(index, values, isnull, &row->t_self, table, UNIQUE_CHECK_NO,
							false, BuildIndexInfo(index));
		rest += length;
		left -= length;
	}
	index_close(index, NoLock);
	table_close(table, NoLock);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_remove_local);

/* reorg_guard.remove_local(kind, id). A publication of all tables would refuse a DELETE. */
Datum
reorg_guard_remove_local(PG_FUNCTION_ARGS)
{
	Relation table = table_open(store_oid(LOCAL_TABLE), RowExclusiveLock);
	StoreScan scan;

	PreventCommandIfReadOnly("a change to a local value");
	scan_begin(&scan, LOCAL_BY_ID, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, PG_GETARG_INT64(1));
	scan_where_name(&scan, 2, text_to_cstring(PG_GETARG_TEXT_PP(0)));
	while (scan_next(&scan, ForwardScanDirection))
		simple_heap_delete(table, &scan.slot->tts_tid);
	scan_end(&scan);
	table_close(table, NoLock);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}
