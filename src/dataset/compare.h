/*
 * compare.h
 *	  Make a range of a table's heights equal the chain.
 */
#ifndef REORG_DATASET_COMPARE_H
#define REORG_DATASET_COMPARE_H

#include "dataset/table.h"

extern void mend_heights(EventTable *table, Rows rows, int64 from, int64 to);

#endif
