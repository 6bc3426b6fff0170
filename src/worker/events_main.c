/*
 * events_main.c
 *	  The main loop of the process that loads one chain's events.
 *
 * It is apart from the main worker, so that neither a long backfill nor a slow trigger
 * delays a header. It ends with that worker, or when there is nothing left to load. A
 * twin that overlaps with it for a moment is harmless: reorg_advance() lets one through.
 * A process that has one slow loader to itself runs the same loop.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "load/loading.h"
#include "node/http.h"
#include "worker/apart.h"
#include "worker/process.h"
#include "worker/side_workers.h"

/* A reply comes in many parts, and only its end is a reason to look at the database. */
static void
wait_until(TimestampTz due)
{
	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	do
	{
		CHECK_FOR_INTERRUPTS();
		http_progress();
	} while (!http_wait(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), due)) &&
			 GetCurrentTimestamp() < due);
}

static void
work(const SideTask *task, Share *share)
{
	TimestampTz due;
	int64 slow;

	handle_signals();
	due = loading_work(task->subject, share);
	if (due == DT_NOEND || (share->only != NO_LOADER && loading_is_quick()))
		proc_exit(0);
	while (share->only == NO_LOADER && (slow = loading_take_slow_loader()) != NO_LOADER)
		set_apart(share, task, slow);
	look_after_those_apart(share);
	wait_until(jobs_are_outdated() ? 0 : due);
}

void
reorg_guard_events_main(Datum database)
{
	MemoryContext context;
	SideTask task = connect_side_worker(database);
	static Share share;

	share.only = task.loader_id;
	loading_init();
	SetConfigOption("reorg_guard.patience", "growing", PGC_SUSET, PGC_S_OVERRIDE);
	context = AllocSetContextCreate(TopMemoryContext, "reorg_guard worker",
									ALLOCSET_DEFAULT_SIZES);
	while (side_worker_is_wanted(&task))
	{
		MemoryContextSwitchTo(context);
		PG_TRY();
		{
			work(&task, &share);
		}
		PG_CATCH();
		{
			ErrorData *error = roll_back_error(context, false);

			/* The main worker starts another. */
			if (!loading_abandon_step(error))
				ereport(FATAL, (errcode(error->sqlerrcode),
								errmsg("could not load events: %s", error->message)));
		}
		PG_END_TRY();
		MemoryContextSwitchTo(TopMemoryContext);
		MemoryContextReset(context);
	}
	proc_exit(0);
}
