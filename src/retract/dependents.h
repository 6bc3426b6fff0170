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

extern void evict_losers(const Guard *guard, Heights heights, bool with_own_rows);

#endif
