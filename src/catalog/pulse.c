/*
 * pulse.c
 *	  When the worker last did its job, and since when upkeep has failed.
 *
 * A chain's pulse beats when its node's head is found recorded, and the database's
 * with each turn of the worker. Health goes by their age, and so needs to know
 * nothing of why they stopped.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#include "base/result.h"
#include "base/shared.h"
#include "base/store.h"
#include "catalog/pulse.h"

#define SHARED_NAME "reorg_guard pulses"
#define MAX_PULSES 320

typedef struct Pulse
{
	Oid database;
	int64 chain_id;
	int64 revision; /* of the chain's follower */
	TimestampTz beat_at;
	TimestampTz failing_since;

	/* The first and the last pass to give up on a lock, since one got through. */
	TimestampTz put_off_since;
	TimestampTz put_off_at;
} Pulse;

typedef struct SharedPulses
{
	slock_t mutex;
	Pulse pulses[MAX_PULSES];
} SharedPulses;

static SharedPulses *shared = NULL;

/* The worker calls this first, since it beats outside transactions. */
void
pulse_require(void)
{
	shared = shared_attach(SHARED_NAME, sizeof(SharedPulses));
}

static bool
try_attach(void)
{
	if (shared == NULL)
		shared = shared_try_attach(SHARED_NAME, sizeof(SharedPulses));
	return shared != NULL;
}

static TimestampTz
last_written(const Pulse *pulse)
{
	return Max(pulse->beat_at, Max(pulse->failing_since, pulse->put_off_at));
}

/* The caller holds the mutex. A new pulse takes the place of the oldest. */
static Pulse *
find_pulse(int64 chain_id, bool add)
{
	Pulse *oldest = &shared->pulses[0];

	for (int i = 0; i < MAX_PULSES; i++)
	{
		Pulse *pulse = &shared->pulses[i];

		if (pulse->database == MyDatabaseId && pulse->chain_id == chain_id)
			return pulse;
		if (last_written(pulse) < last_written(oldest))
			oldest = pulse;
	}
	if (!add)
		return NULL;
	*oldest = (Pulse){.database = MyDatabaseId, .chain_id = chain_id};
	return oldest;
}

/* Patience starts anew with each reorg_follow(), and not with each start of the worker. */
void
pulse_begin(int64 chain_id, int64 revision)
{
	TimestampTz now = GetCurrentTimestamp();
	Pulse *pulse;

	SpinLockAcquire(&shared->mutex);
	pulse = find_pulse(chain_id, true);
	if (pulse->revision != revision)
		pulse->beat_at = now;
	pulse->revision = revision;
	SpinLockRelease(&shared->mutex);
}

void
pulse_beat(int64 chain_id)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&shared->mutex);
	find_pulse(chain_id, true)->beat_at = now;
	SpinLockRelease(&shared->mutex);
}

void
pulse_note_upkeep(int64 chain_id, bool failed)
{
	TimestampTz now = GetCurrentTimestamp();
	Pulse *pulse;

	if (!try_attach())
		return;
	SpinLockAcquire(&shared->mutex);
	pulse = find_pulse(chain_id, failed);
	if (pulse != NULL && failed != (pulse->failing_since != 0))
		pulse->failing_since = failed ? now : 0;
	if (pulse != NULL)
		pulse->put_off_since = pulse->put_off_at = 0;
	SpinLockRelease(&shared->mutex);
}

void
pulse_note_put_off(int64 chain_id)
{
	TimestampTz now = GetCurrentTimestamp();
	Pulse *pulse;

	if (!try_attach())
		return;
	SpinLockAcquire(&shared->mutex);
	pulse = find_pulse(chain_id, true);
	if (pulse->put_off_since == 0)
		pulse->put_off_since = now;
	pulse->put_off_at = now;
	SpinLockRelease(&shared->mutex);
}

/* The columns of reorg_guard.pulse(). */
enum
{
	COL_BEAT_AT,
	COL_FAILING_SINCE,
	COL_PUT_OFF_SINCE,
	COL_PUT_OFF_AT
};

static void
set_if_known(StoreRow *row, int column, TimestampTz time)
{
	if (time != 0)
		row_set(row, column, TimestampTzGetDatum(time));
}

SQL_FUNCTION(reorg_guard_pulse);

/* reorg_guard.pulse(chain_id) */
Datum
reorg_guard_pulse(PG_FUNCTION_ARGS)
{
	Pulse copy = {0};
	StoreRow row = {0};

	if (try_attach())
	{
		Pulse *pulse;

		SpinLockAcquire(&shared->mutex);
		if ((pulse = find_pulse(PG_GETARG_INT64(0), false)) != NULL)
			copy = *pulse;
		SpinLockRelease(&shared->mutex);
	}
	set_if_known(&row, COL_BEAT_AT, copy.beat_at);
	set_if_known(&row, COL_FAILING_SINCE, copy.failing_since);
	set_if_known(&row, COL_PUT_OFF_SINCE, copy.put_off_since);
	set_if_known(&row, COL_PUT_OFF_AT, copy.put_off_at);
	return result_row(fcinfo, &row);
}
