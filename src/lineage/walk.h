/*
 * walk.h
 *	  Choose the head among the headers that waited for a parent.
 */
#ifndef REORG_LINEAGE_WALK_H
#define REORG_LINEAGE_WALK_H

#include "lineage/decision.h"

extern Header *choose_walk_head(const Chain *chain, const Header *start, TidList *walked);

#endif
