/*
 * clock.h
 *	  The time limit on a job's write.
 */
#ifndef REORG_LOAD_CLOCK_H
#define REORG_LOAD_CLOCK_H

#include "load/job.h"

extern void start_clock(const Job *job, bool has_triggers);
extern void stop_clock(Job *job, int rows, bool has_triggers);
extern bool abandon_clock(const ErrorData *error);
extern void note_slow_write(Job *job, int64 blocks);

#endif
