/*
 * compare.h
 *	  Make a range of a table's heights equal the chain.
 */
#ifndef REORG_DATASET_COMPARE_H
#define REORG_DATASET_COMPARE_H

#include "dataset/table.h"

/* Whether stored rows at these heights may be taken to be wrong. */
typedef bool (*Confirmation)(Int64List heights, void *arg);

extern bool mend_heights(EventTable *table, Rows rows, int64 from, int64 to,
						 Confirmation confirms, void *arg);

#endif
