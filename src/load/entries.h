/*
 * entries.h
 *	  Keep a job in step with its tables' watch lists.
 */
#ifndef REORG_LOAD_ENTRIES_H
#define REORG_LOAD_ENTRIES_H

#include "load/job.h"

extern void entries_read(Job *job);
extern void entries_look(Job *job);
extern void entries_take(Job *job);
extern bool entries_were_foreseen(Job *job, int64 from, int64 to);
extern TimestampTz entries_next_look(const Job *job);

#endif
