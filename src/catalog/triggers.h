/*
 * triggers.h
 *	  The triggers that a guard needs, and those that its table has.
 */
#ifndef REORG_CATALOG_TRIGGERS_H
#define REORG_CATALOG_TRIGGERS_H

#include "catalog/guard.h"

extern bool is_hypertable(Oid relid);
extern bool guard_sees_writes(const Guard *guard);
extern bool guard_captures_changes(const Guard *guard);
extern bool may_have_triggers(Oid relid);
extern bool guard_can_resist_delete(const Guard *guard);
extern bool guard_deletes_plainly(const Guard *guard);
extern bool lineage_is_replicated_too(void);

#endif
