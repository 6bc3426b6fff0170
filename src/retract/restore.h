/*
 * restore.h
 *	  Bring back the archived rows of blocks that have returned.
 */
#ifndef REORG_RETRACT_RESTORE_H
#define REORG_RETRACT_RESTORE_H

#include "catalog/chain.h"

extern void restore_returned(Chain *chain, int64 from, int64 to,
							 const bytea *being_inserted);

#endif
