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
	bool forced;	   /* it refers to a table whose rows cannot wait */
	bool failed;
} Target;

typedef struct Rewind
{
	Chain *chain;
	List *loaders;
	List *targets; /* children before parents */
	char *outrun;  /* a state table that cannot go back that far, or NULL */
} Rewind;

extern Rewind *rewind_for_reorg(Chain *chain, const Reorg *reorg);
extern Rewind *rewind_for_repair(Chain *chain, const char *loader, int64 height);
extern Rewind *rewind_for_sweep(Chain *chain, int64 loader_id, int64 height);
extern void rewind_refuse(const Rewind *rewind);
extern bool loader_has_state(const Rewind *rewind, const Loader *loader);

#endif
