/*
 * marks.h
 *	  Tell the rows of an event table apart by a hash of their key.
 */
#ifndef REORG_DATASET_MARKS_H
#define REORG_DATASET_MARKS_H

#include "dataset/table.h"

extern bool is_in_key(const EventTable *table, int place);
extern Int64List shaped_columns(int64 guard_id);
extern char *fetched_sql(const EventTable *table, int place);
extern char *mark_sql(const EventTable *table, bool is_stored);
extern void spell_keys_for_marks(void);

#endif
