/*
 * span.c
 *	  How many blocks to ask for at once.
 *
 * Nodes limit ranges, results, bytes and time, and say so in some fifty ways. So no
 * refusal is read: any of them shrinks the range, and it grows again while all is well.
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

/* Successes before a size that was refused is tried again. */
#define FIRST_PATIENCE 16
#define MOST_PATIENCE 256

Span
span_begin(void)
{
	return (Span){.blocks = FIRST_BLOCKS, .patience = FIRST_PATIENCE};
}

void
span_served(Span *span, int64 blocks, size_t bytes)
{
	int64 fitting =
		Max(1, blocks * (int64) AIM_BYTES / (int64) Max(bytes, AIM_BYTES / GROWTH));

	span->served = Max(span->served, blocks);
	if (span->refused > 0 &&
		(blocks >= span->refused || ++span->successes >= span->patience))
	{
		span->patience = blocks >= span->refused ? FIRST_PATIENCE
												 : Min(2 * span->patience, MOST_PATIENCE);
		span->refused = 0;
	}

	/* Close in on a limit, and stop once little is left to gain. */
	if (span->refused > 0)
		fitting =
			Min(fitting, span->refused - blocks > blocks / 8 ? (blocks + span->refused) / 2
															 : blocks);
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
	span->refused = span->refused > 0 ? Min(span->refused, blocks) : blocks;
	span->successes = 0;
	span->blocks = Min(span->blocks, span->served > 0 ? span->served : Max(blocks / 2, 1));
}
