/*
 * apply.h
 *	  Change an aggregate by rows that its source has gained or lost.
 */
#ifndef REORG_AGGREGATE_APPLY_H
#define REORG_AGGREGATE_APPLY_H

#include "aggregate/execute.h"
#include "base/int64_list.h"

/* The rows have their source's shape. */
typedef struct Change
{
	int64 source_id;
	bool is_update;
	bool may_be_retention; /* for the rows that went from below the floor */
	EphemeralNamedRelation came;
	EphemeralNamedRelation went;
} Change;

extern Int64List aggregates_of(int64 source_id);
extern void apply_changes(int64 aggregate_id, List *changes);
extern void build_aggregate(int64 aggregate_id);
extern Oid aggregate_table(int64 aggregate_id);

#endif
