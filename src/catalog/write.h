/*
 * write.h
 *	  The records of users' writes that upkeep has yet to fold in.
 */
#ifndef REORG_CATALOG_WRITE_H
#define REORG_CATALOG_WRITE_H

#include "base/query.h"
#include "catalog/guard.h"

/* These letters are stored. */
typedef enum WriteKind
{
	WRITE_INSERTED = 'i',
	WRITE_UPDATED = 'u',
	WRITE_ARRIVED = 'a' /* rows may have come at any of its heights */
} WriteKind;

extern void write_append(const Guard *guard, WriteKind kind, SqlArg heights);
extern int64 lowest_write(const Guard *guard, int64 up_to, Snapshot snapshot);
extern bool chain_has_removals(int64 chain_id, Snapshot snapshot);

#endif
