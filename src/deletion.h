/*
 * deletion.h
 *	  One DELETE whose rows all reach the archive.
 */
#ifndef REORG_DELETION_H
#define REORG_DELETION_H

#include "archive.h"
#include "query.h"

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
