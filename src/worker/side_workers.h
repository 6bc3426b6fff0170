/*
 * side_workers.h
 *	  The main worker's care of the processes that do what could delay a header.
 */
#ifndef REORG_WORKER_SIDE_WORKERS_H
#define REORG_WORKER_SIDE_WORKERS_H

#include "postmaster/bgworker.h"

#define EVENTS_WORKER "reorg_guard events"
#define EVENTS_FUNCTION "reorg_guard_events_main"

/* What such a process is told as it starts. */
typedef struct SideTask
{
	int64 subject;	 /* the chain whose events it loads, or the server of its mirrors */
	int main_worker; /* its pid */
	int64 loader_id; /* the only one that it loads, or NO_LOADER */
} SideTask;

extern PGDLLEXPORT void reorg_guard_events_main(Datum database);
extern PGDLLEXPORT void reorg_guard_mirrors_main(Datum database);

extern BackgroundWorkerHandle *register_side_worker(const char *name, const char *function,
													SideTask task);
extern void wake_side_worker(BackgroundWorkerHandle *handle);
extern SideTask connect_side_worker(Datum database);
extern bool side_worker_is_wanted(const SideTask *task);

extern bool side_worker_is_due(void);
extern void wake_event_worker(int64 chain_id);
extern void start_side_workers(void);

#endif
