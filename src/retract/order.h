/*
 * order.h
 *	  The order in which foreign keys let a chain's tables be retracted.
 */
#ifndef REORG_RETRACT_ORDER_H
#define REORG_RETRACT_ORDER_H

#include "catalog/guard.h"

extern void find_parents(Guard *guard, List *guards);
extern bool refers_to(const Guard *child, const Guard *parent);
extern List *guards_in_delete_order(Chain *chain);

#endif
