/*
 * find.h
 *	  Find the rows of one table that an occasion takes.
 */
#ifndef REORG_RETRACT_FIND_H
#define REORG_RETRACT_FIND_H

#include "verdict/survey.h"

/* The rows of one block, as the table spells it. */
typedef struct FoundBlock
{
	int64 height;
	Spelling spelling;
	Fate fate;
	bool has_hash;
	bool misplaced;
	struct FoundBlock *same_height;
	char bytes[FLEXIBLE_ARRAY_MEMBER]; /* of the spelling */
} FoundBlock;

typedef struct Selection
{
	Guard *guard;
	Occasion occasion;
	Heights heights;  /* that have any of the rows */
	bool whole;		  /* every row at those heights; then nothing below is filled in */
	const char *only; /* a condition that they must meet too, or NULL */

	List *blocks;			/* FoundBlock, ascending */
	Int64List found;		/* their heights, each once */
	int64 highest_loser;	/* of a block that was never canonical, or NO_HEIGHT */
	bool mixed;				/* they may be of more than one branch */
	bool left_any;			/* other rows were seen */
	bool deleted;			/* already, as they were found */
	uint64 ended_before;	/* transactions_ended() when they were looked for */
	Int64List marks;		/* the suspect range of each of those that still needs it, */
	Int64List mark_heights; /* and its height */

	int64 highest; /* of the rows found or deleted, or NO_HEIGHT */
} Selection;

/* A selection that is being made. */
typedef struct Search Search;

extern Search *search_begin(Guard *guard, Heights heights, Occasion occasion);
extern void search_consider(const RowGroup *group, void *arg);
extern Selection *search_end(Search *search);

extern Selection *find_rows(Guard *guard, Heights heights, Occasion occasion);
extern Selection *all_rows(Guard *guard, Heights heights, Occasion occasion);
extern Int64List heights_to_refill(const Selection *selection, Refill refill);

static inline bool
selection_is_empty(const Selection *selection)
{
	return !selection->whole && selection->blocks == NIL;
}

#endif
