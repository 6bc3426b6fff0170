/*
 * compare.h
 *	  Make a range of a table's heights equal the chain.
 */
#ifndef REORG_DATASET_COMPARE_H
#define REORG_DATASET_COMPARE_H

#include "dataset/table.h"

/* Whether stored rows at these heights may be taken to be wrong. */
typedef bool (*Confirmation)(Int64List heights, void *arg);

typedef struct Mending
{
	int64 from;
	int64 to;
	bool only_adds;	  /* rows, and the values of columns that were added */
	Int64List spared; /* heights at which no row is to be removed */
	Confirmation confirms;
	void *arg;
} Mending;

extern bool mend_heights(EventTable *table, Rows rows, Mending mending);

#endif
