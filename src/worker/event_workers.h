/*
 * event_workers.h
 *	  The main worker's care of the processes that load events, one for each chain.
 */
#ifndef REORG_WORKER_EVENT_WORKERS_H
#define REORG_WORKER_EVENT_WORKERS_H

/* What such a process is told as it starts. */
typedef struct EventWorkerTask
{
	int64 chain_id;
	int main_worker; /* its pid */
} EventWorkerTask;

extern PGDLLEXPORT void reorg_guard_events_main(Datum database);

extern bool event_worker_is_due(void);
extern void wake_event_worker(int64 chain_id);
extern void start_event_workers(void);

#endif
