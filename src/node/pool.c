/*
 * pool.c
 *	  What all who call an endpoint have in common: its rate, and its count of calls.
 *
 * Following and loading run in separate processes, so this is in shared memory. Under
 * max_rate each request takes the next turn, and is sent when that comes. A loader takes
 * one only if at most one other is waiting, so headers never stand in a long queue.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#include "base/shared.h"
#include "node/pool.h"

#define SHARED_NAME "reorg_guard pool"
#define MAX_ACCOUNTS 256

/*
 * A request spends at most this part of a second's calls, or else a call and its witness.
 */
#define REQUESTS_PER_SECOND 10
#define FEWEST_CALLS 2

/* Polls leave three quarters of max_rate to the rest. */
#define POLL_SHARE 4

/* Where a loader is throttled, polls are this far apart for a while. */
#define THROTTLED_POLL_MS 500
#define THROTTLED_FOR_MS 5000

typedef struct Account
{
	Oid database;
	int64 endpoint_id;
	int64 calls;
	TimestampTz next_turn;
	TimestampTz headers_first_until;
	TimestampTz throttled_at;
} Account;

typedef struct SharedPool
{
	slock_t mutex;
	Account accounts[MAX_ACCOUNTS];
} SharedPool;

static SharedPool *shared = NULL;

/* A process calls this before it calls any endpoint. */
void
pool_attach(void)
{
	if (shared == NULL)
		shared = shared_attach(SHARED_NAME, sizeof(SharedPool));
}

/* The caller holds the mutex. If there is none, this is the one used longest ago. */
static Account *
nearest_account(int64 endpoint_id, bool *found)
{
	Account *oldest = &shared->accounts[0];

	for (int i = 0; i < MAX_ACCOUNTS; i++)
	{
		Account *account = &shared->accounts[i];

		*found = account->database == MyDatabaseId && account->endpoint_id == endpoint_id;
		if (*found)
			return account;
		if (account->next_turn < oldest->next_turn)
			oldest = account;
	}
	return oldest;
}

/* Takes the mutex, which the caller releases. */
static Account *
lock_account(const Endpoint *endpoint)
{
	Account *account;
	bool found;

	SpinLockAcquire(&shared->mutex);
	account = nearest_account(endpoint->id, &found);
	if (!found)
		*account = (Account){MyDatabaseId, endpoint->id};
	return account;
}

static Account
read_account(int64 endpoint_id)
{
	Account copy;
	bool found;

	SpinLockAcquire(&shared->mutex);
	copy = *nearest_account(endpoint_id, &found);
	SpinLockRelease(&shared->mutex);
	return found ? copy : (Account){0};
}

static int64
microseconds_for(const Endpoint *endpoint, int calls)
{
	return endpoint->max_rate > 0 ? (int64) (calls / endpoint->max_rate * USECS_PER_SEC)
								  : 0;
}

/* In one request. */
int
pool_most_calls(const Endpoint *endpoint)
{
	return endpoint->max_rate > 0
			   ? Max((int) (endpoint->max_rate / REQUESTS_PER_SECOND), FEWEST_CALLS)
			   : INT_MAX;
}

/* Count a request's calls. Returns when it may be sent. */
TimestampTz
pool_take_turn(const Endpoint *endpoint, int calls)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 length = microseconds_for(endpoint, calls);
	Account *account = lock_account(endpoint);
	TimestampTz turn = length > 0 ? Max(account->next_turn, now) : now;

	account->calls += calls;
	account->next_turn = turn + length;
	SpinLockRelease(&shared->mutex);
	return turn;
}

/* Loaders leave the endpoint alone until then, so that they cannot use up its quota. */
void
pool_put_headers_first(const Endpoint *endpoint, TimestampTz until)
{
	lock_account(endpoint)->headers_first_until = until;
	SpinLockRelease(&shared->mutex);
}

int64
pool_shortest_poll_ms(const Endpoint *endpoint)
{
	bool is_throttled = !TimestampDifferenceExceeds(
		read_account(endpoint->id).throttled_at, GetCurrentTimestamp(), THROTTLED_FOR_MS);

	return Max(microseconds_for(endpoint, POLL_SHARE) / 1000,
			   is_throttled ? THROTTLED_POLL_MS : 0);
}

/* When a loader may next take a turn. */
TimestampTz
pool_free_at(const Endpoint *endpoint)
{
	Account account = read_account(endpoint->id);

	return Max(account.next_turn - microseconds_for(endpoint, pool_most_calls(endpoint)),
			   account.headers_first_until);
}

void
pool_note_throttled(const Endpoint *endpoint)
{
	TimestampTz now = GetCurrentTimestamp();

	lock_account(endpoint)->throttled_at = now;
	SpinLockRelease(&shared->mutex);
}

SQL_FUNCTION(reorg_guard_endpoint_calls);

/* reorg_guard.endpoint_calls(endpoint_id) */
Datum
reorg_guard_endpoint_calls(PG_FUNCTION_ARGS)
{
	if (shared == NULL)
		shared = shared_try_attach(SHARED_NAME, sizeof(SharedPool));
	PG_RETURN_INT64(shared ? read_account(PG_GETARG_INT64(0)).calls : 0);
}
