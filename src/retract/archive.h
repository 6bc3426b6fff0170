/*
 * archive.h
 *	  Keep the rows that a DELETE returns.
 */
#ifndef REORG_RETRACT_ARCHIVE_H
#define REORG_RETRACT_ARCHIVE_H

#include "base/values.h"
#include "verdict/judge.h"

typedef struct Archiver Archiver;

extern Archiver *archiver_create(const Guard *guard, Occasion occasion, Judge *judge);
extern void archive_row_at(Archiver *self, TupleTableSlot *row, int64 height,
						   Spelling spelling);
extern void archive_row(TupleTableSlot *row, void *archiver);
extern void archive_updated_row(TupleTableSlot *row, void *archiver);
extern int64 archiver_finish(Archiver *archiver);

#endif
