/*
 * side_workers.c
 *	  The main worker's care of the processes that do what could delay a header.
 *
 * One loads each chain's events, and one keeps the mirrors on each server.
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
#include "catalog/worker_state.h"
#include "dataset/table.h"
#include "mirror/rounds.h"
#include "worker/process.h"
#include "worker/side_workers.h"

/* One that exits, or finds no slot, is tried again no sooner. */
#define RESTART_MS 1000

typedef struct SideKind
{
	const char *name;
	const char *function;
	const char *note_no_slot; /* a statement about the subject */
} SideKind;

static const SideKind events = {EVENTS_WORKER, EVENTS_FUNCTION,
								"SELECT reorg_guard.note_no_slot($1)"};
static const SideKind mirrors = {
	"reorg_guard mirrors", "reorg_guard_mirrors_main",
	"SELECT reorg_guard.note_mirror_error(id, reorg_guard.no_slot_error())"
	" FROM reorg_guard.mirror WHERE reorg_guard.server_of(target) = $1::oid"};

typedef struct SideWorker
{
	const SideKind *kind;
	int64 subject;
	BackgroundWorkerHandle *handle; /* NULL if it found no slot */
	TimestampTz started_at;
} SideWorker;

static List *workers = NIL;

/* 0 while it starts, and -1 if it has ended or never began. */
static pid_t
pid_of(const SideWorker *worker)
{
	pid_t pid = 0;

	if (worker->handle == NULL ||
		GetBackgroundWorkerPid(worker->handle, &pid) == BGWH_STOPPED)
		return -1;
	return pid;
}

static bool
is_due(const SideWorker *worker)
{
	return pid_of(worker) < 0 && TimestampDifferenceExceeds(
									 worker->started_at, GetCurrentTimestamp(), RESTART_MS);
}

/* Whether a pass should look after one that has ended. */
bool
side_worker_is_due(void)
{
	ListCell *cell;

	foreach (cell, workers)
		if (is_due(lfirst(cell)))
			return true;
	return false;
}

static SideWorker *
worker_of(const SideKind *kind, int64 subject)
{
	ListCell *cell;

	foreach (cell, workers)
	{
		SideWorker *worker = lfirst(cell);

		if (worker->kind == kind && worker->subject == subject)
			return worker;
	}
	return NULL;
}

void
wake_side_worker(BackgroundWorkerHandle *handle)
{
	pid_t pid;
	PGPROC *process = GetBackgroundWorkerPid(handle, &pid) == BGWH_STARTED
						  ? BackendPidGetProc(pid)
						  : NULL;

	if (process != NULL)
		SetLatch(&process->procLatch);
}

void
wake_event_worker(int64 chain_id)
{
	SideWorker *worker = worker_of(&events, chain_id);

	if (worker != NULL && worker->handle != NULL)
		wake_side_worker(worker->handle);
}

/* NULL if no slot is free. */
BackgroundWorkerHandle *
register_side_worker(const char *name, const char *function, SideTask task)
{
	BackgroundWorker description = describe_worker(name, function, BGW_NEVER_RESTART);
	BackgroundWorkerHandle *handle = NULL;

	description.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	description.bgw_notify_pid = MyProcPid;
	memcpy(description.bgw_extra, &task, sizeof(task));
	(void) RegisterDynamicBackgroundWorker(&description, &handle);
	return handle;
}

static void
stop_side_workers(int code, Datum arg)
{
	ListCell *cell;

	foreach (cell, workers)
		if (((SideWorker *) lfirst(cell))->handle != NULL)
			TerminateBackgroundWorker(((SideWorker *) lfirst(cell))->handle);
}

static void
start_side_worker(const SideKind *kind, int64 subject)
{
	static bool is_registered = false;
	SideTask task = {subject, MyProcPid, NO_LOADER};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	SideWorker *worker = palloc0(sizeof(SideWorker));

	if (!is_registered)
		before_shmem_exit(stop_side_workers, 0);
	is_registered = true;

	*worker =
		(SideWorker){kind, subject, register_side_worker(kind->name, kind->function, task),
					 GetCurrentTimestamp()};
	workers = lappend(workers, worker);
	MemoryContextSwitchTo(caller);

	if (worker->handle == NULL)
		private_run(kind->note_no_slot, SQL_ARGS(int64_arg(subject)), NULL, NULL);
}

/* Called in each pass, in a transaction. Those that run look for changes themselves. */
void
start_side_workers(void)
{
	Int64List chain_ids = followed_chains();
	Int64List servers = mirror_servers();
	ListCell *cell;

	foreach (cell, workers)
	{
		SideWorker *worker = lfirst(cell);

		if (!is_due(worker))
			continue;
		workers = foreach_delete_current(workers, cell);
		if (worker->handle != NULL)
			pfree(worker->handle);
		pfree(worker);
	}

	PushActiveSnapshot(GetTransactionSnapshot());
	for (int i = 0; i < chain_ids.count; i++)
		if (worker_of(&events, chain_ids.items[i]) != NULL)
			wake_event_worker(chain_ids.items[i]);
		else if (chain_can_load_events(follow_settings(chain_ids.items[i])) &&
				 listings_read(chain_ids.items[i]) != NIL)
			start_side_worker(&events, chain_ids.items[i]);
	for (int i = 0; i < servers.count; i++)
		if (worker_of(&mirrors, servers.items[i]) == NULL)
			start_side_worker(&mirrors, servers.items[i]);
	PopActiveSnapshot();
}

/* The first thing that such a process does. */
SideTask
connect_side_worker(Datum database)
{
	SideTask task;

	memcpy(&task, MyBgworkerEntry->bgw_extra, sizeof(task));
	connect_worker(DatumGetObjectId(database));
	configure_session();
	return task;
}

bool
side_worker_is_wanted(const SideTask *task)
{
	WorkerPhase phase;

	return worker_pid(MyDatabaseId, &phase) == task->main_worker;
}
