/*
 * steps.h
 *	  What a job's transactions begin and end with.
 */
#ifndef REORG_LOAD_STEPS_H
#define REORG_LOAD_STEPS_H

#include "load/range.h"

#define LOADING_ACTIVITY "loading events"

extern Chain *begin_with_chain(int64 chain_id);
extern void commit_without_waiting(void);
extern Loader *lock_if_unchanged(Job *job, Chain *chain, int64 to);
extern void finish_tables(const Job *job, const Fetch *fetch, int64 from, int64 to);

#endif
