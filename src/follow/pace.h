/*
 * pace.h
 *	  How often a chain has a block, and so how often its node is polled.
 */
#ifndef REORG_FOLLOW_PACE_H
#define REORG_FOLLOW_PACE_H

#include "datatype/timestamp.h"

/* All zeros until a head is heard. */
typedef struct Pace
{
	int64 height;
	TimestampTz moved_at;
	bool has_just_moved;
	int64 block_ms; /* 0 until the head has moved */
} Pace;

extern void pace_note_head(Pace *pace, int64 height);
extern int64 pace_poll_ms(const Pace *pace);

#endif
