/*
 * process.h
 *	  What all of the extension's background processes have in common.
 */
#ifndef REORG_WORKER_PROCESS_H
#define REORG_WORKER_PROCESS_H

#include "postmaster/bgworker.h"

extern BackgroundWorker describe_worker(const char *name, const char *function,
										int restart_seconds);
extern void connect_worker(Oid database);
extern void configure_session(void);
extern void handle_signals(void);
extern ErrorData *roll_back_error(MemoryContext context, bool log_it);

#endif
