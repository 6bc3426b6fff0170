/*
 * apply.h
 *	  Change an aggregate by rows that its source has gained or lost.
 */
#ifndef REORG_AGGREGATE_APPLY_H
#define REORG_AGGREGATE_APPLY_H

#include "aggregate/execute.h"
#include "base/int64_list.h"

typedef enum Change
{
	ROWS_CAME,
	ROWS_CAME_BY_UPDATE,
	ROWS_WENT,
	ROWS_WENT_BY_A_USER /* so those below the floor are retention */
} Change;

extern Int64List aggregates_of(int64 source_id);
extern void apply_change(int64 aggregate_id, int64 source_id, Change change,
						 EphemeralNamedRelation rows);
extern void build_aggregate(int64 aggregate_id);
extern Oid aggregate_table(int64 aggregate_id);

#endif
