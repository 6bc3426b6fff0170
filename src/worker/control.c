/*
 * control.c
 *	  Start and stop workers.
 *
 * A worker starts when it is asked to, when a chain is followed, and with the server if the
 * library is preloaded. Otherwise a restart ends it, and the first session that uses the
 * library brings it back. Only the first of these overrides reorg_guard.worker_may_start().
 */
#include "postgres.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/query.h"
#include "base/version.h"
#include "catalog/worker_state.h"
#include "worker/main.h"
#include "worker/process.h"

#define RESTART_SECONDS 2
#define CHECK_INTERVAL_MS 5
#define CHECKS_BETWEEN_SIGNALS 20
#define CHECKS_IF_UNASKED 200

static bool start_at_commit = false;
static ProcessUtility_hook_type next_process_utility = NULL;

static void
pause_briefly(void)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 CHECK_INTERVAL_MS, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/*
 * Start a database's worker, and wait for it to reach a phase. Returns its pid, 0 if it
 * exited, or -1 if the server has no room for it. A session that did not ask for it waits
 * only briefly, since the worker may need one of that session's locks.
 */
static int
start_worker(Oid database, WorkerStart start, WorkerPhase wanted)
{
	BackgroundWorker worker =
		describe_worker("reorg_guard worker", "reorg_guard_worker_main", RESTART_SECONDS);
	BackgroundWorkerHandle *handle;

	worker.bgw_main_arg = ObjectIdGetDatum(database);
	worker.bgw_notify_pid = MyProcPid;
	memcpy(worker.bgw_extra, &start, sizeof(start));
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		return -1;

	for (int checks = 0;; checks++)
	{
		pid_t started;
		bool stopped = GetBackgroundWorkerPid(handle, &started) == BGWH_STOPPED;
		WorkerPhase phase;
		int pid = worker_pid(database, &phase);

		if (pid != 0 && phase >= wanted)
			return pid;
		if ((stopped && pid == 0) ||
			(!start.was_asked && MyBackendType == B_BACKEND && checks == CHECKS_IF_UNASKED))
			return 0;
		pause_briefly();
	}
}

static void
report_no_room(int level)
{
	ereport(level, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("could not start a reorg_guard worker: no worker slot is free"),
					errhint("Raise max_worker_processes, or use reorg_schedule().")));
}

static void
note_wish(bool wanted)
{
	if (!XactReadOnly && schema_is_current())
		private_run("SELECT reorg_guard.note_worker_wish($1)", SQL_ARGS(bool_arg(wanted)),
					NULL, NULL);
}

SQL_FUNCTION(reorg_start_worker);

Datum
reorg_start_worker(PG_FUNCTION_ARGS)
{
	WorkerPhase phase;
	int pid = worker_pid(MyDatabaseId, &phase);

	PreventCommandDuringRecovery("reorg_start_worker()");
	note_wish(true);
	if (pid != 0)
		PG_RETURN_INT32(pid);

	worker_allow(MyDatabaseId);
	pid = start_worker(MyDatabaseId, (WorkerStart){GetTopTransactionIdIfAny(), true},
					   WORKER_STARTING);
	if (pid < 0)
		report_no_room(ERROR);
	if (pid == 0)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_RESOURCES),
						errmsg("the reorg_guard worker exited as it started"),
						errhint("The server log says why.")));
	PG_RETURN_INT32(pid);
}

static bool
should_return(void)
{
	int64 answer;

	PushActiveSnapshot(GetTransactionSnapshot());
	answer = private_int64("SELECT reorg_guard.worker_should_return()::int::bigint",
						   NO_SQL_ARGS);
	PopActiveSnapshot();
	return answer == 1;
}

/* Unless it runs. One that is being stopped finds that in its slot, and exits. */
static void
start_unasked(bool only_to_return)
{
	WorkerPhase phase;

	if (worker_pid(MyDatabaseId, &phase) == 0 && (!only_to_return || should_return()) &&
		start_worker(MyDatabaseId, (WorkerStart){GetTopTransactionIdIfAny(), false},
					 WORKER_STARTING) < 0)
		report_no_room(WARNING);
}

void
worker_revive(void)
{
	start_unasked(true);
}

/* As a transaction ends, since the library may be loaded in the middle of anything. */
static void
start_if_wanted(bool is_needed)
{
	static bool has_looked = false;

	if ((has_looked && !is_needed) || MyBackendType != B_BACKEND || RecoveryInProgress())
		return;

	/* Until the schema is updated, nothing says whether a worker is wanted. */
	if (schema_is_installed() && !schema_is_current())
		return;
	has_looked = true;
	if (schema_is_installed() && worker_state_is_available())
		start_unasked(!is_needed);
}

static void
start_before_commit(XactEvent event, void *arg)
{
	bool is_needed = start_at_commit;

	start_at_commit = false;
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		start_if_wanted(is_needed);
}

/* Some drivers end every read with a ROLLBACK. */
static void
start_before_rollback(PlannedStmt *plan, const char *text, bool read_only_tree,
					  ProcessUtilityContext context, ParamListInfo params,
					  QueryEnvironment *environment, DestReceiver *receiver,
					  QueryCompletion *done)
{
	if (IsA(plan->utilityStmt, TransactionStmt) && IsTransactionState() &&
		((TransactionStmt *) plan->utilityStmt)->kind == TRANS_STMT_ROLLBACK)
		start_if_wanted(false);
	(next_process_utility ? next_process_utility : standard_ProcessUtility)(
		plan, text, read_only_tree, context, params, environment, receiver, done);
}

static void
launcher_register(void)
{
	BackgroundWorker launcher = describe_worker(
		"reorg_guard launcher", "reorg_guard_launcher_main", RESTART_SECONDS);

	RegisterBackgroundWorker(&launcher);
}

static void
look_at_commits(void)
{
	static bool is_registered = false;

	if (!is_registered)
		RegisterXactCallback(start_before_commit, NULL);
	is_registered = true;
}

void
worker_control_init(void)
{
	if (IsBinaryUpgrade)
		return;
	if (process_shared_preload_libraries_in_progress)
	{
		launcher_register();
		return;
	}
	look_at_commits();
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = start_before_rollback;
}

SQL_FUNCTION(reorg_guard_library_is_loaded);

/* For views that would call no other C function, and so would not bring the worker back. */
Datum
reorg_guard_library_is_loaded(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}

SQL_FUNCTION(reorg_guard_start_worker_at_commit);

Datum
reorg_guard_start_worker_at_commit(PG_FUNCTION_ARGS)
{
	look_at_commits();
	start_at_commit = true;
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_stop_worker);

/* A cancel, because the postmaster restarts a worker that SIGTERM ends. */
Datum
reorg_stop_worker(PG_FUNCTION_ARGS)
{
	int pid = worker_forbid();
	WorkerPhase phase;

	for (int checks = 0; pid != 0 && worker_pid(MyDatabaseId, &phase) == pid; checks++)
	{
		if (checks % CHECKS_BETWEEN_SIGNALS == 0)
			(void) kill(pid, SIGINT);
		pause_briefly();
	}
	note_wish(false);
	PG_RETURN_BOOL(pid != 0);
}

static List *
list_databases(void)
{
	List *databases = NIL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		if (database->datallowconn && !database->datistemplate)
			databases = lappend_oid(databases, database->oid);
		MemoryContextSwitchTo(caller);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	return databases;
}

/* Try a worker in each database, one at a time. Where it is not needed it exits. */
void
reorg_guard_launcher_main(Datum arg)
{
	List *databases;
	ListCell *cell;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	databases = list_databases();
	foreach (cell, databases)
		if (start_worker(lfirst_oid(cell), (WorkerStart){InvalidTransactionId, false},
						 WORKER_RUNNING) < 0)
			report_no_room(WARNING);
	proc_exit(0);
}
