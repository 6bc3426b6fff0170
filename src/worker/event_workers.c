/*
 * event_workers.c
 *	  The main worker's care of the processes that load events, one for each chain.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/query.h"
#include "catalog/endpoint.h"
#include "events/feed.h"
#include "worker/event_workers.h"
#include "worker/process.h"

/* One that exits, or finds no slot, is tried again no sooner. */
#define RESTART_MS 1000

typedef struct EventWorker
{
	int64 chain_id;
	BackgroundWorkerHandle *handle; /* NULL if it found no slot */
	TimestampTz started_at;
} EventWorker;

static List *workers = NIL;

/* 0 while it starts, and -1 if it has ended or never began. */
static pid_t
pid_of(const EventWorker *worker)
{
	pid_t pid = 0;

	if (worker->handle == NULL ||
		GetBackgroundWorkerPid(worker->handle, &pid) == BGWH_STOPPED)
		return -1;
	return pid;
}

static bool
is_due(const EventWorker *worker)
{
	return pid_of(worker) < 0 && TimestampDifferenceExceeds(
									 worker->started_at, GetCurrentTimestamp(), RESTART_MS);
}

/* Whether a pass should look after one that has ended. */
bool
event_worker_is_due(void)
{
	ListCell *cell;

	foreach (cell, workers)
		if (is_due(lfirst(cell)))
			return true;
	return false;
}

static EventWorker *
worker_of(int64 chain_id)
{
	ListCell *cell;

	foreach (cell, workers)
		if (((EventWorker *) lfirst(cell))->chain_id == chain_id)
			return lfirst(cell);
	return NULL;
}

void
wake_event_worker(int64 chain_id)
{
	EventWorker *worker = worker_of(chain_id);
	pid_t pid = worker ? pid_of(worker) : -1;
	PGPROC *process = pid > 0 ? BackendPidGetProc(pid) : NULL;

	if (process != NULL)
		SetLatch(&process->procLatch);
}

static void
stop_event_workers(int code, Datum arg)
{
	ListCell *cell;

	foreach (cell, workers)
		if (((EventWorker *) lfirst(cell))->handle != NULL)
			TerminateBackgroundWorker(((EventWorker *) lfirst(cell))->handle);
}

static void
start_event_worker(int64 chain_id)
{
	static bool is_registered = false;
	BackgroundWorker description =
		describe_worker("reorg_guard events", "reorg_guard_events_main", BGW_NEVER_RESTART);
	EventWorkerTask task = {chain_id, MyProcPid};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	EventWorker *worker = palloc0(sizeof(EventWorker));

	if (!is_registered)
		before_shmem_exit(stop_event_workers, 0);
	is_registered = true;

	description.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	description.bgw_notify_pid = MyProcPid;
	memcpy(description.bgw_extra, &task, sizeof(task));
	*worker = (EventWorker){chain_id, NULL, GetCurrentTimestamp()};
	(void) RegisterDynamicBackgroundWorker(&description, &worker->handle);
	workers = lappend(workers, worker);
	MemoryContextSwitchTo(caller);

	if (worker->handle == NULL)
		private_run("SELECT reorg_guard.note_no_slot($1)", SQL_ARGS(int64_arg(chain_id)),
					NULL, NULL);
}

/* Called in each pass, in a transaction. Those that run look for changes themselves. */
void
start_event_workers(void)
{
	Int64List chain_ids = followed_chains();
	ListCell *cell;

	foreach (cell, workers)
	{
		EventWorker *worker = lfirst(cell);

		if (!is_due(worker))
			continue;
		workers = foreach_delete_current(workers, cell);
		if (worker->handle != NULL)
			pfree(worker->handle);
		pfree(worker);
	}

	PushActiveSnapshot(GetTransactionSnapshot());
	for (int i = 0; i < chain_ids.count; i++)
		if (worker_of(chain_ids.items[i]) != NULL)
			wake_event_worker(chain_ids.items[i]);
		else if (chain_can_load_events(follow_settings(chain_ids.items[i])) &&
				 feeds_read(chain_ids.items[i], false) != NIL)
			start_event_worker(chain_ids.items[i]);
	PopActiveSnapshot();
}
