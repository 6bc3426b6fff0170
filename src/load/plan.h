/*
 * plan.h
 *	  Decide which ranges to fetch next, and for which jobs.
 */
#ifndef REORG_LOAD_PLAN_H
#define REORG_LOAD_PLAN_H

#include "load/job.h"

/* So that progress through heights with nothing to write shows, and is kept. */
#define COMMIT_INTERVAL_MS 2000

extern void plan_ranges(Loading *loading, const Chain *chain);

#endif
