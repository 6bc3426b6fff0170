/*
 * sweep.h
 *	  Remove the rows that lineage disproves now.
 */
#ifndef REORG_RETRACT_SWEEP_H
#define REORG_RETRACT_SWEEP_H

#include "catalog/chain.h"

extern bool sweep_step(Chain *chain, bool first);
extern void sweep_owed(Chain *chain, int64 from);

#endif
