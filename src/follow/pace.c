/*
 * pace.c
 *	  How often a chain has a block, and so how often its node is polled.
 *
 * It goes by our own clock, since the times in a devnet's or a syncing node's headers say
 * nothing of when the next will come.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/endpoint.h"
#include "follow/pace.h"

#define POLLS_PER_BLOCK 5
#define QUICKEST_POLL_MS 250

/* The next block is unlikely in the first part of its time. */
#define QUIET_PART 3

void
pace_note_head(Pace *pace, int64 height)
{
	TimestampTz now = GetCurrentTimestamp();

	pace->has_just_moved = pace->moved_at != 0 && height > pace->height;
	if (pace->has_just_moved)
	{
		int64 took = Max((now - pace->moved_at) / 1000 / (height - pace->height), 1);

		/* One long rest must not outweigh the blocks that follow it. */
		took = Min(took, 2 * (int64) POLLS_PER_BLOCK * RESTING_POLL_MS);
		pace->block_ms = pace->block_ms > 0 ? (pace->block_ms + took) / 2 : took;
	}
	if (pace->moved_at == 0 || height != pace->height)
		pace->moved_at = now;
	pace->height = height;
}

/* A chain whose block is overdue is polled less and less, down to the pace of rest. */
int64
pace_poll_ms(const Pace *pace)
{
	int64 overdue = (GetCurrentTimestamp() - pace->moved_at) / 1000 - pace->block_ms;
	int64 pause = Max(pace->block_ms / POLLS_PER_BLOCK, overdue / 2);

	if (pace->block_ms == 0)
		return RESTING_POLL_MS;
	pause = Min(Max(pause, QUICKEST_POLL_MS), RESTING_POLL_MS);
	return pace->has_just_moved ? Min(Max(pace->block_ms / QUIET_PART, pause), 2 * pause)
								: pause;
}
