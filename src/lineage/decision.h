/*
 * decision.h
 *	  What fork choice says of a branch, and the rules that all its parts share.
 */
#ifndef REORG_LINEAGE_DECISION_H
#define REORG_LINEAGE_DECISION_H

#include "catalog/header.h"

typedef enum Outcome
{
	OUTCOME_DUPLICATE,
	OUTCOME_BACKFILLED,
	OUTCOME_WAITING,
	OUTCOME_SIDE,
	OUTCOME_HALTED,
	OUTCOME_REORG,
	OUTCOME_EXTENDED
} Outcome;

typedef enum Intent
{
	INTENT_OFFER,  /* the chain's fork choice decides */
	INTENT_FOLLOW, /* this is a node's head, within the chain's limits */
	INTENT_INSIST, /* this is the head, within all of them but max_drop */
	INTENT_ACCEPT  /* this is the head, whatever the limits */
} Intent;

typedef struct TidList
{
	ItemPointerData *items;
	int count;
	int capacity;
} TidList;

typedef struct Decision
{
	Outcome outcome;
	Header *old_tip; /* NULL on an empty chain */

	/* The branch: what is not canonical yet, from root up to head. */
	Header *head;
	Header *root;
	TidList below_head; /* downwards */

	Header *fork; /* NULL if there is no common ancestor */
	int64 fork_height;
	bool linked;	/* the fork is the root's parent */
	Header *rejoin; /* a canonical child of head, which stays with all above it */

	/* The canonical headers that would go. */
	int64 lowest_removed;
	int64 highest_removed;
	int depth;
	bool exact;
	bool lacks_work;  /* some header of either branch has none */
	int64 removed;	  /* how many of them are recorded */
	bool in_backfill; /* they end at a gap: old_tip is their top, and all above stays */

	Halt halt;
	bool too_low;	/* it is a side branch only because of max_drop */
	bool repeated;	/* it only lengthens the branch refused last, and its fork is not set */
	int64 reorg_id; /* set when the decision is carried out */
} Decision;

extern void tids_append(TidList *list, const ItemPointerData *tid);
extern void check_parent_height(const Header *child, const Header *parent);
extern int64 undropped_height(const Chain *chain, int64 tip);
extern bool drops_too_far(const Chain *chain, const Decision *decision);
extern bool crosses_mark(const Decision *decision, int64 mark);

#endif
