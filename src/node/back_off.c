/*
 * back_off.c
 *	  A pause that doubles with each failure in a row.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "node/back_off.h"

#define SHORTEST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 5000
#define LONGEST_RETRY_AFTER_SECONDS 3600
#define MOST_DOUBLINGS 10

/* Requests that fail during a pause were sent before it, and so count as one. */
void
back_off_after_failure(BackOff *back_off, long retry_after)
{
	if (!is_backing_off(back_off))
	{
		back_off_at_least(back_off,
						  Min(SHORTEST_PAUSE_MS << back_off->failures, LONGEST_PAUSE_MS));
		back_off->failures = Min(back_off->failures + 1, MOST_DOUBLINGS);
	}
	back_off_at_least(back_off, Min(retry_after, LONGEST_RETRY_AFTER_SECONDS) * 1000);
}

void
back_off_at_least(BackOff *back_off, int64 milliseconds)
{
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);

	back_off->until = Max(back_off->until, until);
}

bool
is_backing_off(const BackOff *back_off)
{
	return GetCurrentTimestamp() < back_off->until;
}
