/*
 * mirrors_main.c
 *	  The main loop of the process that keeps the mirrors on one server.
 *
 * A server that hangs so delays no header, and no mirror on another. The process ends
 * with the main worker, or when it has no mirror left. After an error outside a step it
 * ends too, and the main worker starts another.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "base/query.h"
#include "base/version.h"
#include "mirror/rounds.h"
#include "worker/main.h"
#include "worker/process.h"
#include "worker/side_workers.h"

#define LOOK_INTERVAL_MS 200

/* Once in each nap, idle and failing mirrors get a turn too: a target can lose rows. */
static Int64List
mirrors_due(Oid server)
{
	static TimestampTz all_tried_at = 0;
	static uint64 ended_at_last_look = 0;
	uint64 ended = transactions_ended();
	Int64List due = {0};

	if (TimestampDifferenceExceeds(all_tried_at, GetCurrentTimestamp(), worker_naptime))
	{
		all_tried_at = GetCurrentTimestamp();
		due = mirrors_on(server, false);
		if (due.count == 0)
			proc_exit(0);
	}
	else if (ended != ended_at_last_look)
		due = mirrors_on(server, true);
	ended_at_last_look = ended;
	return due;
}

/* True if there is more to do at once. */
static bool
run_round(Oid server)
{
	bool has_more;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!schema_is_installed())
		proc_exit(0);
	pgstat_report_activity(STATE_RUNNING, "copying to mirrors");
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	has_more = mirrors_take_turns(mirrors_due(server));
	SPI_finish();
	CommitTransactionCommand();
	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	return has_more;
}

void
reorg_guard_mirrors_main(Datum database)
{
	SideTask task = connect_side_worker(database);

	while (side_worker_is_wanted(&task))
	{
		handle_signals();
		if (run_round((Oid) task.subject))
			continue;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 LOOK_INTERVAL_MS, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
	proc_exit(0);
}
