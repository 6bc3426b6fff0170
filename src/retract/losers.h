/*
 * losers.h
 *	  Retract the rows that came with a tracked header which lost.
 */
#ifndef REORG_RETRACT_LOSERS_H
#define REORG_RETRACT_LOSERS_H

#include "retract/retract.h"

extern void retract_rows_of_losers(const Guard *headers, Doomed losers);
extern void make_way_for_winner(const Guard *headers, int64 height, bool blocks_collide);

#endif
