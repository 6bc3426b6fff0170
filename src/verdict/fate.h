/*
 * fate.h
 *	  What becomes of a row. Needs nothing from the server.
 */
#ifndef REORG_VERDICT_FATE_H
#define REORG_VERDICT_FATE_H

#include <stdbool.h>

typedef enum Standing
{
	STANDING_CANONICAL, /* of the canonical block; so is a row with no hash at its height */
	STANDING_UNKNOWN,	/* below the oldest header, in a gap, or above the tip */
	STANDING_IN_GAP, /* its block was replaced, but nothing can tell it from what followed
					  */
	STANDING_DISPROVED, /* and its block was never canonical */
	STANDING_SUPERSEDED /* disproved, and its block was replaced */
} Standing;

/* How the reorg that is under way bears on a row. */
typedef enum Reach
{
	REACH_NONE,	  /* there is none, or it leaves that height alone */
	REACH_LINKED, /* lineage names what it replaced there */
	REACH_BLIND	  /* it went over a gap, so any block may have been there */
} Reach;

typedef struct Evidence
{
	Standing standing;
	bool has_hash;
	bool recorded;	   /* its block has a header, at this height */
	bool was_released; /* when its block was replaced */

	bool above_tip;
	bool released; /* its height is */
	bool deep;	   /* too deep for its block to win now */
	bool verified; /* the view trusts its height, unless that is marked or contested */

	bool owed;	 /* a reorg has left the deletes at its height for later */
	bool marked; /* a suspect range is kept for rows like it */

	Reach reach;
	bool released_before; /* it was in the view until that reorg */
} Evidence;

typedef struct Policy
{
	bool retracts; /* retraction is not off */
	bool owned;	   /* the table has a named loader */
} Policy;

typedef enum OccasionKind
{
	OCCASION_READ,
	OCCASION_REORG,
	OCCASION_DEFERRAL, /* a reorg that leaves the table to the sweep */
	OCCASION_REWIND,   /* the table goes back, to be loaded again */
	OCCASION_SWEEP,
	OCCASION_IN_THE_WAY, /* it may hold up a delete, or a winner's insert */
	OCCASION_HEADER_LOST /* the header that was inserted before it has lost */
} OccasionKind;

typedef enum Action
{
	ACTION_LEAVE,
	ACTION_DELETE,
	ACTION_SPARE /* it would go, but retraction is off */
} Action;

/* How a row counts while it is in its table. */
typedef enum Tally
{
	TALLY_NONE,
	TALLY_HELD,
	TALLY_ORPHANED
} Tally;

/* How it counts in the archive, which stores these letters. */
typedef enum Cause
{
	CAUSE_CORRECTED = 'c',
	CAUSE_DISCARDED = 'd',
	CAUSE_REWOUND = 'r'
} Cause;

/* What makes up for a row that goes. */
typedef enum Refill
{
	REFILL_NONE,  /* nothing more than its reorg or rewind has done */
	REFILL_HOLE,  /* its height is listed as missing */
	REFILL_REWIND /* its loader goes back */
} Refill;

typedef struct Fate
{
	bool shown;
	Action action;
	Tally tally;
	Cause cause;
	Refill refill;
	bool replaced_now; /* it is put down to the reorg that is under way */
	bool needs_mark;   /* it stays, and only a suspect range can say that it is wrong */
} Fate;

extern Fate fate_of(const Evidence *row, Policy policy, OccasionKind occasion);
extern bool table_cannot_wait(bool append_only, bool owned, bool has_hash);

static inline bool
is_disproved(Standing standing)
{
	return standing == STANDING_DISPROVED || standing == STANDING_SUPERSEDED;
}

#endif
