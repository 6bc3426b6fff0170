/*
 * dependents.h
 *	  Retract rows, together with the rows that go with them.
 */
#ifndef REORG_RETRACT_DEPENDENTS_H
#define REORG_RETRACT_DEPENDENTS_H

#include "retract/find.h"

/* "guards" are the chain's, in delete order, and the selections' guards are among them. */
extern void retract_group(List *guards, List *selections);
extern void retract_found(List *guards, Selection *found);

extern void make_way_for_winner(const Guard *headers, int64 height, bool blocks_collide);

#endif
