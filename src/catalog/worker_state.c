/*
 * worker_state.c
 *	  What a database's worker shares with its backends.
 *
 * Heartbeats are kept here and not in a table, so that an idle worker writes no
 * WAL. If no shared memory is left, everything but the worker still works.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#include "base/gate.h"
#include "base/result.h"
#include "base/shared.h"
#include "base/store.h"
#include "base/version.h"
#include "catalog/worker_state.h"

#define SHARED_NAME "reorg_guard"
#define MAX_DATABASES 32
#define MAX_ENDPOINTS 256
#define ERROR_BYTES 200

typedef struct WorkerSlot
{
	Oid database;
	int pid;
	WorkerPhase phase; /* stays CONNECTING if the worker died so */
	Latch *latch;
	bool forbidden;
	bool woken;
	TimestampTz last_pass;
	char last_error[ERROR_BYTES];
} WorkerSlot;

typedef struct PollSlot
{
	Oid database;
	bool agrees; /* its chain was last seen to be the recorded one */
	int64 endpoint_id;
	int64 node_height;
	TimestampTz time;
} PollSlot;

typedef struct SharedState
{
	slock_t mutex;
	WorkerSlot workers[MAX_DATABASES];
	PollSlot polls[MAX_ENDPOINTS];
} SharedState;

static SharedState *shared = NULL;
static WorkerSlot *my_slot = NULL;
static bool wake_at_commit = false;

static void
attach(void)
{
	if (shared == NULL)
		shared = shared_attach(SHARED_NAME, sizeof(SharedState));
}

static bool
try_attach(void)
{
	if (shared == NULL)
		shared = shared_try_attach(SHARED_NAME, sizeof(SharedState));
	return shared != NULL;
}

/* The caller holds the mutex. */
static WorkerSlot *
find_slot(Oid database)
{
	for (int i = 0; i < MAX_DATABASES; i++)
		if (shared->workers[i].database == database)
			return &shared->workers[i];
	return NULL;
}

/* Takes over the idle slot that was used longest ago. NULL if all are busy. */
static WorkerSlot *
find_or_add_slot(Oid database)
{
	WorkerSlot *slot = find_slot(database);

	if (slot != NULL)
		return slot;
	for (int i = 0; i < MAX_DATABASES; i++)
	{
		WorkerSlot *other = &shared->workers[i];

		if (other->pid == 0 && (slot == NULL || other->last_pass < slot->last_pass ||
								!OidIsValid(other->database)))
			slot = other;
	}
	if (slot != NULL)
		*slot = (WorkerSlot){.database = database};
	return slot;
}

/* A copy of a database's slot, all zeros if it has none. */
static WorkerSlot
read_slot(Oid database)
{
	WorkerSlot copy = {0};
	WorkerSlot *slot;

	SpinLockAcquire(&shared->mutex);
	if ((slot = find_slot(database)) != NULL)
		copy = *slot;
	SpinLockRelease(&shared->mutex);
	return copy;
}

static void
release_slot(int code, Datum arg)
{
	SpinLockAcquire(&shared->mutex);
	my_slot->pid = 0;
	my_slot->latch = NULL;
	if (my_slot->phase != WORKER_CONNECTING)
		my_slot->phase = WORKER_ABSENT;
	SpinLockRelease(&shared->mutex);
}

/*
 * False if this process should exit for good: it has a twin, it was stopped, or
 * its last start could not connect, as after DROP DATABASE.
 */
bool
worker_claim(Oid database)
{
	WorkerSlot *slot;

	attach();
	SpinLockAcquire(&shared->mutex);
	slot = find_or_add_slot(database);
	if (slot != NULL && slot->pid == 0 && !slot->forbidden && slot->phase == WORKER_ABSENT)
	{
		slot->pid = MyProcPid;
		slot->latch = MyLatch;
		slot->phase = WORKER_CONNECTING;
		my_slot = slot;
	}
	SpinLockRelease(&shared->mutex);

	if (slot == NULL)
		ereport(LOG, (errmsg("reorg_guard runs workers in at most %d databases",
							 MAX_DATABASES)));
	if (my_slot != NULL)
		before_shmem_exit(release_slot, 0);
	return my_slot != NULL;
}

void
worker_set_phase(WorkerPhase phase)
{
	SpinLockAcquire(&shared->mutex);
	my_slot->phase = phase;
	my_slot->latch = MyLatch;
	SpinLockRelease(&shared->mutex);
}

bool
worker_must_stop(void)
{
	return read_slot(my_slot->database).forbidden;
}

bool
worker_was_woken(void)
{
	bool woken;

	SpinLockAcquire(&shared->mutex);
	woken = my_slot->woken;
	my_slot->woken = false;
	SpinLockRelease(&shared->mutex);
	return woken;
}

static void
note(const char *error, TimestampTz pass_time)
{
	char clipped[ERROR_BYTES] = {0};
	WorkerSlot *slot;

	if (error != NULL)
		strlcpy(clipped, error,
				pg_mbcliplen(error, (int) strlen(error), ERROR_BYTES - 1) + 1);

	SpinLockAcquire(&shared->mutex);
	if ((slot = find_or_add_slot(MyDatabaseId)) != NULL)
	{
		memcpy(slot->last_error, clipped, ERROR_BYTES);
		slot->last_pass = Max(slot->last_pass, pass_time);
	}
	SpinLockRelease(&shared->mutex);
}

void
worker_note_error(const char *error)
{
	note(error, 0);
}

/* The job reports its passes here too. */
void
worker_note_pass(const char *error)
{
	if (try_attach())
		note(error, GetCurrentTimestamp());
}

static bool
is_slot_of(const PollSlot *slot, int64 endpoint_id)
{
	return slot->database == MyDatabaseId && slot->endpoint_id == endpoint_id;
}

/* The caller holds the mutex. If the endpoint has no slot, this is the stalest. */
static PollSlot *
nearest_poll_slot(int64 endpoint_id)
{
	PollSlot *stalest = &shared->polls[0];

	for (int i = 0; i < MAX_ENDPOINTS; i++)
	{
		PollSlot *slot = &shared->polls[i];

		if (is_slot_of(slot, endpoint_id))
			return slot;
		if (slot->time < stalest->time)
			stalest = slot;
	}
	return stalest;
}

void
worker_note_poll(int64 endpoint_id, int64 node_height)
{
	PollSlot poll = {MyDatabaseId, false, endpoint_id, node_height, GetCurrentTimestamp()};
	PollSlot *slot;

	SpinLockAcquire(&shared->mutex);
	slot = nearest_poll_slot(endpoint_id);
	poll.agrees = is_slot_of(slot, endpoint_id) && slot->agrees;
	*slot = poll;
	SpinLockRelease(&shared->mutex);
}

void
worker_note_agreement(int64 endpoint_id, bool agrees)
{
	PollSlot *slot;

	SpinLockAcquire(&shared->mutex);
	slot = nearest_poll_slot(endpoint_id);
	if (is_slot_of(slot, endpoint_id))
		slot->agrees = agrees;
	SpinLockRelease(&shared->mutex);
}

/* The height of an endpoint's head if it is on the recorded chain, and otherwise -1. */
int64
agreeing_height(int64 endpoint_id)
{
	PollSlot poll;

	attach();
	SpinLockAcquire(&shared->mutex);
	poll = *nearest_poll_slot(endpoint_id);
	SpinLockRelease(&shared->mutex);
	return is_slot_of(&poll, endpoint_id) && poll.agrees ? poll.node_height : NO_HEIGHT;
}

bool
worker_state_is_available(void)
{
	return try_attach();
}

/* 0 if none runs. */
int
worker_pid(Oid database, WorkerPhase *phase)
{
	WorkerSlot slot;

	attach();
	slot = read_slot(database);
	*phase = slot.phase;
	return slot.pid;
}

void
worker_allow(Oid database)
{
	WorkerSlot *slot;

	SpinLockAcquire(&shared->mutex);
	if ((slot = find_slot(database)) != NULL && slot->pid == 0)
	{
		slot->forbidden = false;
		slot->phase = WORKER_ABSENT;
	}
	SpinLockRelease(&shared->mutex);
}

/* Also stops a worker that is waiting to be restarted. Returns its pid, or 0. */
int
worker_forbid(void)
{
	WorkerSlot *slot;
	int pid = 0;

	attach();
	SpinLockAcquire(&shared->mutex);
	if ((slot = find_slot(MyDatabaseId)) != NULL)
	{
		slot->forbidden = true;
		pid = slot->pid;
	}
	SpinLockRelease(&shared->mutex);
	return pid;
}

static void
wake_if_committed(XactEvent event, void *arg)
{
	Latch *latch = NULL;
	WorkerSlot *slot;

	if (event == XACT_EVENT_COMMIT && wake_at_commit)
	{
		SpinLockAcquire(&shared->mutex);
		if ((slot = find_slot(MyDatabaseId)) != NULL)
		{
			slot->woken = true;
			latch = slot->latch;
		}
		SpinLockRelease(&shared->mutex);
		if (latch != NULL)
			SetLatch(latch);
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		wake_at_commit = false;
}

void
worker_wake_at_commit(void)
{
	static bool registered = false;

	if (!try_attach())
		return;
	if (!registered)
		RegisterXactCallback(wake_if_committed, NULL);
	registered = wake_at_commit = true;
}

SQL_FUNCTION(reorg_guard_wake_worker);

Datum
reorg_guard_wake_worker(PG_FUNCTION_ARGS)
{
	worker_wake_at_commit();
	PG_RETURN_VOID();
}

/* The columns of reorg_guard.worker_state(). */
enum
{
	COL_PID,
	COL_LAST_PASS,
	COL_LAST_ERROR,
	COL_NODE_HEIGHT,
	COL_LAST_POLL
};

SQL_FUNCTION(reorg_guard_worker_state);

/* reorg_guard.worker_state(endpoint_id) */
Datum
reorg_guard_worker_state(PG_FUNCTION_ARGS)
{
	WorkerSlot worker = {0};
	PollSlot poll = {0};
	StoreRow row = {0};

	if (try_attach())
	{
		worker = read_slot(MyDatabaseId);
		SpinLockAcquire(&shared->mutex);
		poll = *nearest_poll_slot(PG_GETARG_INT64(0));
		SpinLockRelease(&shared->mutex);
	}

	if (worker.pid != 0)
		row_set(&row, COL_PID, Int32GetDatum(worker.pid));
	if (worker.last_pass != 0)
		row_set(&row, COL_LAST_PASS, TimestampTzGetDatum(worker.last_pass));
	/* It may quote any table, unless it is the request to update the extension. */
	if (worker.last_error[0] != '\0')
		row_set_string(&row, COL_LAST_ERROR,
					   schema_is_current() ? error_for_reader(worker.last_error, InvalidOid)
										   : worker.last_error);
	if (is_slot_of(&poll, PG_GETARG_INT64(0)))
	{
		row_set_int64(&row, COL_NODE_HEIGHT, poll.node_height);
		row_set(&row, COL_LAST_POLL, TimestampTzGetDatum(poll.time));
	}
	return result_row(fcinfo, &row);
}
