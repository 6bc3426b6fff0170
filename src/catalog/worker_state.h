/*
 * worker_state.h
 *	  What a database's worker shares with its backends.
 */
#ifndef REORG_CATALOG_WORKER_STATE_H
#define REORG_CATALOG_WORKER_STATE_H

typedef enum WorkerPhase
{
	WORKER_ABSENT,
	WORKER_CONNECTING,
	WORKER_STARTING,
	WORKER_RUNNING
} WorkerPhase;

/* In the worker. */
extern bool worker_claim(Oid database);
extern void worker_set_phase(WorkerPhase phase);
extern bool worker_must_stop(void);
extern bool worker_was_woken(void);
extern void worker_note_poll(int64 endpoint_id, int64 node_height);
extern void worker_note_agreement(int64 endpoint_id, bool agrees);
extern void worker_note_error(const char *error);
extern void worker_note_pass(const char *error);

/* In any backend. */
extern bool worker_state_is_available(void);
extern int worker_pid(Oid database, WorkerPhase *phase);
extern int64 agreeing_height(int64 endpoint_id);
extern void worker_allow(Oid database);
extern int worker_forbid(void);
extern void worker_wake_at_commit(void);

#endif
