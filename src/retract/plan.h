/*
 * plan.h
 *	  Plan how far each loader and table of a chain must go back.
 */
#ifndef REORG_RETRACT_PLAN_H
#define REORG_RETRACT_PLAN_H

#include "catalog/event.h"
#include "catalog/guard.h"
#include "catalog/loader.h"

#define NO_REWIND PG_INT64_MAX

typedef struct Target
{
	Guard *guard;
	Loader *loader;	   /* NULL unless the table is owned */
	int64 rewind_from; /* every row from this height goes, or NO_REWIND */
	int64 rewind_to;   /* and up to this one */
	bool forced;	   /* it refers to a table whose rows cannot wait */
	bool failed;	   /* its delete did, or a child's */
	bool aside;		   /* the reorg goes on without it */
	int64 highest;	   /* of its rows that went, or NO_HEIGHT */
} Target;

typedef struct RetractionPlan
{
	Chain *chain;
	List *loaders;
	List *guards;	 /* in delete order */
	List *targets;	 /* one for each of them */
	Target *working; /* whose rows are being taken, and so to blame for an error */
	char *outrun;	 /* a state table that cannot go back that far, or NULL */
} RetractionPlan;

extern RetractionPlan *plan_reorg(Chain *chain, const Reorg *reorg);
extern RetractionPlan *plan_repair(Chain *chain, const char *loader, int64 height);
extern RetractionPlan *plan_sweep(Chain *chain, int64 loader_id, int64 height);
extern RetractionPlan *plan_clearing(Chain *chain, Int64List guard_ids, int64 from,
									 int64 to);
extern RetractionPlan *plan_release(Chain *chain, const Guard *guard, int64 loader_id);
extern int64 height_after_release(Chain *chain, const Loader *loader);
extern void plan_refuse(const RetractionPlan *plan);
extern bool loader_has_state(const RetractionPlan *plan, const Loader *loader);

/* A busy loader is taken to be beyond every height. */
static inline bool
goes_back(const Loader *loader)
{
	return loader->target < (loader->is_busy ? MAX_HEIGHT : loader->position);
}

#endif
