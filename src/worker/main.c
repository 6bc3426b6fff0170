/*
 * main.c
 *	  The background worker's main loop: follow nodes, and do the upkeep.
 *
 * Exiting with 0 ends the worker for good; after anything else the postmaster
 * starts it again. It never waits for the network inside a transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_database.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/query.h"
#include "base/version.h"
#include "catalog/heartbeat.h"
#include "catalog/worker_state.h"
#include "follow/schedule.h"
#include "node/http.h"
#include "worker/main.h"
#include "worker/maintain.h"
#include "worker/process.h"
#include "worker/raise_cuts.h"
#include "worker/side_workers.h"

/* DROP DATABASE waits five seconds for us to notice it. */
#define LONGEST_SLEEP_MS 1000

/* A burst of reorgs is swept together. */
#define SHORTEST_NAP_MS 50

#define DEFAULT_NAPTIME_MS 5000
#define MIN_NAPTIME_MS 10

int worker_naptime = DEFAULT_NAPTIME_MS;

static TimestampTz last_pass = 0;
static bool pass_is_owed = true;

void
worker_define_settings(void)
{
	DefineCustomIntVariable("reorg_guard.naptime",
							"Time between the worker's passes when no reorg wakes it.",
							NULL, &worker_naptime, DEFAULT_NAPTIME_MS, MIN_NAPTIME_MS,
							INT_MAX, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
}

static void
begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	pgstat_report_activity(STATE_RUNNING, "maintenance");
}

static void
exit_if_uninstalled(void)
{
	if (schema_is_installed())
		return;
	CommitTransactionCommand();
	proc_exit(0);
}

static void
exit_unless_it_may_start(void)
{
	bool may_start;

	PushActiveSnapshot(GetTransactionSnapshot());
	may_start = !schema_is_current() ||
				private_int64("SELECT reorg_guard.worker_may_start()::int::bigint",
							  NO_SQL_ARGS) == 1;
	PopActiveSnapshot();
	if (may_start)
		return;
	CommitTransactionCommand();
	proc_exit(0);
}

/* Our connection would make DROP DATABASE fail, so give way. A restart may follow. */
static void
exit_if_database_is_locked(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
		ereport(FATAL, (errcode(ERRCODE_ADMIN_SHUTDOWN),
						errmsg("reorg_guard worker is leaving a database that is being "
							   "dropped, altered or copied")));
	LockRelease(&tag, RowExclusiveLock, true);
}

static void
exit_if_unwanted(void)
{
	static TimestampTz last_check = 0;

	if (!TimestampDifferenceExceeds(last_check, GetCurrentTimestamp(),
									LONGEST_SLEEP_MS / 2))
		return;
	last_check = GetCurrentTimestamp();
	exit_if_database_is_locked();
	begin_transaction();
	exit_if_uninstalled();
	CommitTransactionCommand();
}

static void
work_between_steps(void)
{
	MemoryContext caller = CurrentMemoryContext;

	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	heartbeat_send(WHOLE_DATABASE);
	followers_work(wake_event_worker);
	(void) raise_cuts();
	begin_transaction();
}

/* Status says so for as long as it holds, and the log once. */
static bool
must_wait_for_update(void)
{
	static const char *const message = "the reorg_guard worker waits for " UPDATE_STATEMENT;
	static bool logged = false;

	if (schema_is_current())
		return false;
	if (!logged)
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg_internal("%s", message)));
	logged = true;
	worker_note_error(message);
	return true;
}

static TimestampTz
next_pass(void)
{
	return TimestampTzPlusMilliseconds(last_pass,
									   pass_is_owed ? SHORTEST_NAP_MS : worker_naptime);
}

/* During a long pass. If so, the next follows after the shortest nap. */
static bool
another_pass_is_due(void)
{
	pass_is_owed |= worker_was_woken();
	if (GetCurrentTimestamp() < next_pass())
		return false;
	pass_is_owed = true;
	return true;
}

static void
run_pass(MemoryContext context)
{
	pass_is_owed = false;
	last_pass = GetCurrentTimestamp();

	begin_transaction();
	exit_if_uninstalled();
	MemoryContextSwitchTo(context);
	if (!must_wait_for_update())
	{
		followers_reload();
		start_side_workers();
		note_upkeep("worker");
		cuts_may_have_changed();
		maintain(work_between_steps, another_pass_is_due);
	}
	CommitTransactionCommand();
	last_pass = GetCurrentTimestamp();
}

static void
work(MemoryContext context)
{
	TimestampTz next_poll;
	TimestampTz next_look;

	handle_signals();
	exit_if_unwanted();
	heartbeat_send(WHOLE_DATABASE);

	pass_is_owed |= worker_was_woken();
	pass_is_owed |= side_worker_is_due();
	if (GetCurrentTimestamp() >= next_pass())
		run_pass(context);
	next_poll = followers_work(wake_event_worker);
	next_look = raise_cuts();

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	(void) http_wait(
		Min(LONGEST_SLEEP_MS,
			TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
											Min(Min(next_poll, next_look), next_pass()))));
}

static void
recover_from_error(MemoryContext context)
{
	ErrorData *error = roll_back_error(context, !worker_must_stop());

	if (!followers_abandon_step(error) && !worker_must_stop())
	{
		worker_note_error(error->message);
		heartbeat_note_upkeep(WHOLE_DATABASE, true);
	}
}

void
reorg_guard_worker_main(Datum database)
{
	MemoryContext context;
	WorkerStart start;

	if (!worker_claim(DatumGetObjectId(database)))
		proc_exit(0);

	connect_worker(DatumGetObjectId(database));
	heartbeat_require();
	heartbeat_send(WHOLE_DATABASE);
	worker_set_phase(WORKER_STARTING);

	begin_transaction();
	memcpy(&start, MyBgworkerEntry->bgw_extra, sizeof(start));
	if (TransactionIdIsValid(start.after))
		XactLockTableWait(start.after, NULL, NULL, XLTW_None);
	configure_session();
	SetConfigOption("reorg_guard.patience", "growing", PGC_SUSET, PGC_S_OVERRIDE);
	AcceptInvalidationMessages();
	exit_if_uninstalled();
	if (!start.was_asked)
		exit_unless_it_may_start();
	CommitTransactionCommand();
	worker_set_phase(WORKER_RUNNING);

	context = AllocSetContextCreate(TopMemoryContext, "reorg_guard worker",
									ALLOCSET_DEFAULT_SIZES);
	while (!worker_must_stop())
	{
		MemoryContextSwitchTo(context);
		PG_TRY();
		{
			work(context);
		}
		PG_CATCH();
		{
			recover_from_error(context);
		}
		PG_END_TRY();
		MemoryContextSwitchTo(TopMemoryContext);
		MemoryContextReset(context);
	}
	proc_exit(0);
}
