/*
 * span.c
 *	  How many blocks to ask for at once.
 *
 * Nodes limit ranges, results, bytes and time, and say so in some fifty ways. So no
 * refusal is read: any kind shrinks the range, and it grows again while all is well.
 */
#include "postgres.h"

#include "events/span.h"

#include "node/http.h"

#define FIRST_BLOCKS 16
#define MOST_BLOCKS (INT64CONST(1) << 20)
#define GROWTH 4

/* Large enough to make a request's own cost small, and small enough to overlap with
 * writing. */
#define AIM_BYTES (2 * MEGABYTE)

/*
 * Successes before a size that was refused is tried again. A refusal may have nothing to do
 * with size, so it counts for more only each time that it is repeated.
 */
#define FIRST_PATIENCE 1
#define MOST_PATIENCE 256

Span
span_begin(void)
{
	return (Span){.blocks = FIRST_BLOCKS, .patience = FIRST_PATIENCE};
}

static bool
is_trying_again(const Span *span)
{
	return span->refused > 0 && span->successes >= span->patience;
}

/* Close in on a limit, and stop once little is left to gain. */
static int64
size_under_refusal(const Span *span, int64 served)
{
	if (is_trying_again(span))
		return span->refused;
	return span->refused - served > served / 8 ? (served + span->refused) / 2 : served;
}

void
span_served(Span *span, int64 blocks, size_t bytes)
{
	int64 fitting =
		Max(1, blocks * (int64) AIM_BYTES / (int64) Max(bytes, AIM_BYTES / GROWTH));

	span->served = Max(span->served, blocks);
	if (span->refused > 0 && blocks >= span->refused)
	{
		span->refused = 0;
		span->patience = FIRST_PATIENCE;
	}
	if (span->refused > 0)
	{
		span->successes++;
		fitting = Min(fitting, size_under_refusal(span, blocks));
	}
	span->blocks = bytes > AIM_BYTES ? Min(fitting, span->blocks)
									 : Min(Max(fitting, span->blocks), MOST_BLOCKS);
}

void
span_refused(Span *span, int64 blocks)
{
	/* What was served before will do, unless the logs have become denser. */
	if (span->served >= blocks)
	{
		span->served = 0;
		span->patience = FIRST_PATIENCE;
	}
	else if (is_trying_again(span))
		span->patience = Min(2 * span->patience, MOST_PATIENCE);
	span->refused = span->refused > 0 ? Min(span->refused, blocks) : blocks;
	span->successes = 0;
	span->blocks = Min(span->blocks, span->served > 0 ? span->served : Max(blocks / 2, 1));
}
