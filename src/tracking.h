/*
 * tracking.h
 *	  Record a header whose row is about to go into a table of blocks.
 */
#ifndef REORG_TRACKING_H
#define REORG_TRACKING_H

#include "survey.h"

/* Lasts for one statement. */
typedef struct TrackedTable
{
	Guard *guard;	  /* with its chain locked */
	Heights restored; /* where this statement may have brought rows back */
} TrackedTable;

extern bool record_tracked(TrackedTable *table, Header *header);

#endif
