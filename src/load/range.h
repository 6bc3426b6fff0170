/*
 * range.h
 *	  A fetch, and the jobs that it is for.
 */
#ifndef REORG_LOAD_RANGE_H
#define REORG_LOAD_RANGE_H

#include "load/job.h"

/* A failure shows once it has lasted, since a backend often lags for a moment. */
#define QUIET_FAILURES 2

typedef struct Range
{
	Fetch *fetch;
	List *jobs;
	bool has_answer; /* from any source */
	bool has_taught; /* its jobs and its present source have learned from it */
	bool wants_opinion;
	bool is_ready; /* to be written */
} Range;

extern Range *range_create(Fetch *fetch, List *jobs);
extern void range_leave(Range *range, Job *job);
extern void range_fail(Range *range);
extern void ranges_poll(Loading *loading, const Chain *chain);

#endif
