/*
 * jobs.h
 *	  Keep a process's jobs in step with the event tables that users define.
 */
#ifndef REORG_LOAD_JOBS_H
#define REORG_LOAD_JOBS_H

#include "load/job.h"

/* Which of a chain's loaders a process has. */
typedef struct Share
{
	int64 only;		 /* NO_LOADER for all, */
	Int64List apart; /* but for these */
} Share;

extern void jobs_init(void);
extern void jobs_may_be_outdated(void);
extern bool jobs_refresh(Loading *loading, Chain *chain, const Share *share);
extern bool jobs_are_outdated(void);
extern bool job_is_current(const Job *job, Chain *chain);
extern void job_free(Job *job);

#endif
