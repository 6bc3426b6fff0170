/*
 * via.h
 *	  The places of written rows that have no height of their own.
 */
#ifndef REORG_WATCH_VIA_H
#define REORG_WATCH_VIA_H

#include "watch/writes.h"

extern Place key_as_place(const Writes *writes, const NullableDatum *columns);
extern bool can_reach_blocks(const Guard *guard);
extern bool look_up_keys(Writes *writes);

#endif
