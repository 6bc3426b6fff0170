/*
 * insert.h
 *	  Write rows to their tables, as each table's owner.
 */
#ifndef REORG_DATASET_INSERT_H
#define REORG_DATASET_INSERT_H

#include "dataset/table.h"

extern Rows rows_of_blocks(List *tables, List *blocks, int64 to);
extern void note_skipped(EventTable *table, List *blocks, int64 from, int64 to);
extern bool lock_tables(List *tables, Rows rows);
extern Oid type_in_array(Oid column_type);
extern int rows_as_arrays(const Row *rows, int count, bool whole_blocks, Datum *arrays);
extern void insert_rows(Row *rows, int count, bool has_triggers);

#endif
