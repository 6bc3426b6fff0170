/*
 * invalidation.h
 *	  Hear of changes to the definitions of tables.
 */
#ifndef REORG_BASE_INVALIDATION_H
#define REORG_BASE_INVALIDATION_H

#include "utils/inval.h"

extern void on_relation_change(RelcacheCallbackFunction listener);

#endif
