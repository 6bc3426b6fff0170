/*
 * archive.h
 *	  Keep the rows that a DELETE returns.
 */
#ifndef REORG_RETRACT_ARCHIVE_H
#define REORG_RETRACT_ARCHIVE_H

#include "catalog/event.h"
#include "catalog/guard.h"

/* Why rows are being retracted. */
typedef struct Occasion
{
	const Reorg *reorg; /* NULL in a sweep or a repair */
	bool by_height;		/* right rows go too, to be loaded again */
	bool with_strays;	/* the table's own rows that refer to these go too */
} Occasion;

typedef struct Archiver Archiver;

extern Archiver *archiver_create(const Guard *guard, const Occasion *occasion);
extern void archive_row(TupleTableSlot *row, void *archiver);
extern int64 archiver_finish(Archiver *archiver);

#endif
