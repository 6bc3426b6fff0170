/*
 * delete.h
 *	  One DELETE whose rows all reach the archive.
 */
#ifndef REORG_RETRACT_DELETE_H
#define REORG_RETRACT_DELETE_H

#include "base/query.h"
#include "retract/archive.h"

typedef struct Deletion
{
	const Guard *guard;
	const Occasion *occasion;
	const char *table;
	const char *condition;
	const SqlArg *args;
	int64 highest; /* set to that of the rows deleted, or NO_HEIGHT */
} Deletion;

extern void deletion_run(void *deletion);

#endif
