/*
 * write.h
 *	  Write the ranges that are ready, each job's in order and in transactions of its own.
 */
#ifndef REORG_LOAD_WRITE_H
#define REORG_LOAD_WRITE_H

#include "load/job.h"

extern bool job_write(Job *job);
extern void job_abandon_step(Job *job, const ErrorData *error);

#endif
