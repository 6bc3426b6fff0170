/*
 * main.h
 *	  The background worker and what starts it.
 */
#ifndef REORG_WORKER_MAIN_H
#define REORG_WORKER_MAIN_H

/* What a new worker is told. */
typedef struct WorkerStart
{
	TransactionId after; /* it waits for this one, which may be creating the extension */
	bool was_asked;
} WorkerStart;

extern int worker_naptime;

extern void worker_define_settings(void);
extern void worker_control_init(void);
extern void worker_revive(void);
extern PGDLLEXPORT void reorg_guard_launcher_main(Datum arg);
extern PGDLLEXPORT void reorg_guard_worker_main(Datum database);

#endif
