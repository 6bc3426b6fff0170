/*
 * limit.c
 *	  An endpoint's limit on some size, learned by trying.
 *
 * Nodes limit ranges, results, addresses, bytes and time, and say so in some fifty ways. So
 * no refusal is read. One may have nothing to do with size, so what was refused is tried
 * again, less often each time.
 */
#include "postgres.h"

#include "fetch/limit.h"

#define MOST_DOUBLINGS 8
#define DECIMAL 10

/* The search ends when less than this part is left to gain. */
#define CLOSE_ENOUGH 8

static bool
is_trying_again(const SizeLimit *limit)
{
	return limit->refused > 0 && limit->successes >= 1 << limit->doublings;
}

/* Limits are round numbers, so this is the roundest near the middle. */
static int64
size_between(int64 served, int64 refused)
{
	int64 middle = (served + refused) / 2;
	int64 unit = 1;

	while (unit * DECIMAL <= middle && middle - middle % (unit * DECIMAL) > served)
		unit *= DECIMAL;
	return Max(middle - middle % unit, 1);
}

/* A probe is a request for more than has been served. One at a time is enough. */
int64
limit_allows(const SizeLimit *limit, bool may_probe)
{
	if (limit->refused == 0)
		return NO_LIMIT;
	if (limit->served > 0 && !may_probe)
		return limit->served;
	if (is_trying_again(limit))
		return limit->refused + limit->refused / CLOSE_ENOUGH;
	return limit->refused - limit->served > limit->served / CLOSE_ENOUGH
			   ? size_between(limit->served, limit->refused)
			   : limit->served;
}

void
limit_served(SizeLimit *limit, int64 size)
{
	limit->served = Max(limit->served, size);
	limit->successes = Min(limit->successes + 1, 1 << MOST_DOUBLINGS);
	if (size >= limit->refused)
		*limit = (SizeLimit){limit->served};
}

void
limit_refused(SizeLimit *limit, int64 size)
{
	if (limit->served >= size)
		*limit = (SizeLimit){0};
	else if (limit->refused > 0 && (size < limit->refused || is_trying_again(limit)))
		limit->doublings = Min(limit->doublings + 1, MOST_DOUBLINGS);
	limit->refused = limit->refused > 0 ? Min(limit->refused, size) : size;
	limit->successes = 0;
}
