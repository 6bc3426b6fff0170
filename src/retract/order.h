/*
 * order.h
 *	  The order in which foreign keys let a chain's tables be retracted.
 */
#ifndef REORG_RETRACT_ORDER_H
#define REORG_RETRACT_ORDER_H

#include "catalog/guard.h"

extern bool refers_to(const Guard *child, const Guard *parent);
extern List *guard_group(Guard *guard);
extern bool refers_to_group(const Guard *child, Guard *parent);
extern List *guards_in_delete_order(Chain *chain);

#endif
