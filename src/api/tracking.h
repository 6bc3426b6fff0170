/*
 * tracking.h
 *	  Record a header whose row is about to go into a table of blocks.
 */
#ifndef REORG_API_TRACKING_H
#define REORG_API_TRACKING_H

#include "catalog/guard.h"
#include "catalog/header.h"

/* Lasts for one statement. */
typedef struct TrackedTable
{
	Guard *guard;	  /* with its chain locked */
	int64 risky_keys; /* on which two blocks can collide; -1 until it is needed */
} TrackedTable;

extern bool record_tracked(TrackedTable *table, Header *header);

#endif
