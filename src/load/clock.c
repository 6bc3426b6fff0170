/*
 * clock.c
 *	  The time limit on a job's write.
 *
 * A write that runs out of time gets fewer blocks, and once it has only one, more time. A
 * job whose triggers are slow asks for a process of its own.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timeout.h"

#include "base/patience.h"
#include "load/clock.h"
#include "load/plan.h"

/* Of reorg_guard.table_timeout. Without triggers, only the disk can be slow. */
#define PLAIN_WRITE_FACTOR 10
#define MOST_DOUBLINGS 10

/* A write is slow if it takes this part of its time, and so long for each row. */
#define SLOW_PART 4
#define SLOW_ROW_MS 1
#define SLOW_WRITES 2

/* A job that runs out of time, and has no process of its own, leaves others most of it. */
#define PAUSE_PER_WAIT 5

/* The write under way. */
static TimestampTz began_at = 0;
static int allowed_ms = 0;

void
start_clock(const Job *job, bool has_triggers)
{
	int64 allowed = (int64) table_timeout * (has_triggers ? 1 : PLAIN_WRITE_FACTOR);

	began_at = GetCurrentTimestamp();
	allowed_ms = (int) Min(allowed << job->doublings, INT_MAX);
	enable_timeout_after(STATEMENT_TIMEOUT, allowed_ms);
}

void
stop_clock(Job *job, int rows, bool has_triggers)
{
	int64 took_ms = (GetCurrentTimestamp() - began_at) / 1000;
	bool is_slow = has_triggers && took_ms > table_timeout / SLOW_PART &&
				   took_ms > (int64) rows * SLOW_ROW_MS;

	disable_timeout(STATEMENT_TIMEOUT, true);
	CHECK_FOR_INTERRUPTS();
	began_at = 0;
	if (took_ms < allowed_ms / 2)
	{
		job->most_blocks = Min(2 * job->most_blocks, MOST_BLOCKS_WRITTEN);
		job->doublings = Max(job->doublings - (took_ms < allowed_ms / SLOW_PART), 0);
	}
	if (rows == 0)
		return;
	job->slow_writes = is_slow ? job->slow_writes + 1 : 0;
	job->quick_writes = is_slow ? 0 : Min(job->quick_writes + 1, INT_MAX - 1);
	job->is_slow |= job->slow_writes >= SLOW_WRITES && list_length(job->loading->jobs) > 1;
}

/* After an error. True if it was that a write ran out of time. */
bool
abandon_clock(const ErrorData *error)
{
	bool is_late = began_at != 0 && error->sqlerrcode == ERRCODE_QUERY_CANCELED &&
				   has_passed(began_at, allowed_ms);

	disable_timeout(STATEMENT_TIMEOUT, false);
	began_at = 0;
	return is_late;
}

void
note_slow_write(Job *job, int64 blocks)
{
	job->is_slow = true;
	job->quick_writes = 0;
	job->most_blocks = Max(blocks / SLOW_PART, 1);
	job->doublings = Min(job->doublings + (blocks <= 1), MOST_DOUBLINGS);
	if (((Job *) linitial(job->loading->jobs))->loader_id !=
		((Job *) llast(job->loading->jobs))->loader_id)
		back_off_at_least(&job->back_off, (int64) PAUSE_PER_WAIT * allowed_ms);
	job_note_trouble(
		job, CAUSE_SLOW_WRITE,
		psprintf("writing from block %lld takes too long", (long long) job->cursor),
		job->loading->settings->patience_ms);
}
