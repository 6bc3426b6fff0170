/*
 * heartbeat.c
 *	  When the worker last did its job, and since when upkeep has failed.
 *
 * A chain's is sent when its node's head is found recorded, and the database's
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
#include "catalog/heartbeat.h"

#define SHARED_NAME "reorg_guard heartbeats"
#define MAX_HEARTBEATS 320

typedef struct Heartbeat
{
	Oid database;
	int64 chain_id;
	int64 revision; /* of the chain's follower */
	TimestampTz beat_at;
	TimestampTz failing_since;

	/* The first and the last pass to give up on a lock, since one got through. */
	TimestampTz put_off_since;
	TimestampTz put_off_at;
} Heartbeat;

typedef struct SharedHeartbeats
{
	slock_t mutex;
	Heartbeat heartbeats[MAX_HEARTBEATS];
} SharedHeartbeats;

static SharedHeartbeats *shared = NULL;

/* The worker calls this first, since it sends them outside transactions. */
void
heartbeat_require(void)
{
	shared = shared_attach(SHARED_NAME, sizeof(SharedHeartbeats));
}

static bool
try_attach(void)
{
	if (shared == NULL)
		shared = shared_try_attach(SHARED_NAME, sizeof(SharedHeartbeats));
	return shared != NULL;
}

static TimestampTz
last_written(const Heartbeat *heartbeat)
{
	return Max(heartbeat->beat_at, Max(heartbeat->failing_since, heartbeat->put_off_at));
}

/* The caller holds the mutex. A new heartbeat takes the place of the oldest. */
static Heartbeat *
find_heartbeat(int64 chain_id, bool add)
{
	Heartbeat *oldest = &shared->heartbeats[0];

	for (int i = 0; i < MAX_HEARTBEATS; i++)
	{
		Heartbeat *heartbeat = &shared->heartbeats[i];

		if (heartbeat->database == MyDatabaseId && heartbeat->chain_id == chain_id)
			return heartbeat;
		if (last_written(heartbeat) < last_written(oldest))
			oldest = heartbeat;
	}
	if (!add)
		return NULL;
	*oldest = (Heartbeat){.database = MyDatabaseId, .chain_id = chain_id};
	return oldest;
}

/* Patience starts anew with each reorg_follow(), and not with each start of the worker. */
void
heartbeat_begin(int64 chain_id, int64 revision)
{
	TimestampTz now = GetCurrentTimestamp();
	Heartbeat *heartbeat;

	SpinLockAcquire(&shared->mutex);
	heartbeat = find_heartbeat(chain_id, true);
	if (heartbeat->revision != revision)
		heartbeat->beat_at = now;
	heartbeat->revision = revision;
	SpinLockRelease(&shared->mutex);
}

void
heartbeat_send(int64 chain_id)
{
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(&shared->mutex);
	find_heartbeat(chain_id, true)->beat_at = now;
	SpinLockRelease(&shared->mutex);
}

void
heartbeat_note_upkeep(int64 chain_id, bool failed)
{
	TimestampTz now = GetCurrentTimestamp();
	Heartbeat *heartbeat;

	if (!try_attach())
		return;
	SpinLockAcquire(&shared->mutex);
	heartbeat = find_heartbeat(chain_id, failed);
	if (heartbeat != NULL && failed != (heartbeat->failing_since != 0))
		heartbeat->failing_since = failed ? now : 0;
	if (heartbeat != NULL)
		heartbeat->put_off_since = heartbeat->put_off_at = 0;
	SpinLockRelease(&shared->mutex);
}

void
heartbeat_note_put_off(int64 chain_id)
{
	TimestampTz now = GetCurrentTimestamp();
	Heartbeat *heartbeat;

	if (!try_attach())
		return;
	SpinLockAcquire(&shared->mutex);
	heartbeat = find_heartbeat(chain_id, true);
	if (heartbeat->put_off_since == 0)
		heartbeat->put_off_since = now;
	heartbeat->put_off_at = now;
	SpinLockRelease(&shared->mutex);
}

/* The columns of reorg_guard.heartbeat(). */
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

/* reorg_guard.heartbeat(chain_id), under the symbol that release 1.1's script needs. */
Datum
reorg_guard_pulse(PG_FUNCTION_ARGS)
{
	Heartbeat copy = {0};
	StoreRow row = {0};

	if (try_attach())
	{
		Heartbeat *heartbeat;

		SpinLockAcquire(&shared->mutex);
		if ((heartbeat = find_heartbeat(PG_GETARG_INT64(0), false)) != NULL)
			copy = *heartbeat;
		SpinLockRelease(&shared->mutex);
	}
	set_if_known(&row, COL_BEAT_AT, copy.beat_at);
	set_if_known(&row, COL_FAILING_SINCE, copy.failing_since);
	set_if_known(&row, COL_PUT_OFF_SINCE, copy.put_off_since);
	set_if_known(&row, COL_PUT_OFF_AT, copy.put_off_at);
	return result_row(fcinfo, &row);
}
