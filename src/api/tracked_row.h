/*
 * tracked_row.h
 *	  The header in a row of a table of blocks.
 */
#ifndef REORG_API_TRACKED_ROW_H
#define REORG_API_TRACKED_ROW_H

#include "catalog/guard.h"
#include "catalog/header.h"

typedef struct HeaderReader HeaderReader;

extern HeaderReader *header_reader(const Guard *guard, Relation table);
extern Header *header_in_row(const HeaderReader *reader, TupleTableSlot *row);

#endif
