/*
 * judge.h
 *	  What lineage and a guard's suspect ranges say of a row.
 */
#ifndef REORG_VERDICT_JUDGE_H
#define REORG_VERDICT_JUDGE_H

#include "catalog/event.h"
#include "catalog/guard.h"
#include "verdict/fate.h"

/* Rows of a block that never won are kept until they are this deep. */
#define SWEEP_DEPTH 256

#define NO_SUSPECT INT64CONST(-1)

/* Why rows are being judged. */
typedef struct Occasion
{
	OccasionKind kind;
	const Reorg *reorg; /* the one under way, or NULL */
	int64 deep;			/* if this is above the sweep's depth, rows are deep up to here */
} Occasion;

#define JUST_READING ((Occasion){OCCASION_READ, NULL, NO_HEIGHT})

typedef struct Verdict
{
	Evidence evidence;
	Fate fate;
	bytea *key;		  /* NULL if the row has no hash */
	bool misplaced;	  /* its hash is recorded at another height */
	Header *rival;	  /* its block, if that is recorded and off the chain */
	int64 reorg_id;	  /* that replaced its block, or NO_REORG */
	int64 suspect_id; /* of the range that marks it, or NO_SUSPECT */
} Verdict;

typedef struct Judge Judge;

extern Judge *judge_create(const Chain *chain, const Guard *guard, Occasion occasion);
extern int64 judge_tip(const Judge *judge);
extern const Verdict *judge_row(Judge *judge, int64 height, Spelling spelling);
extern bool judge_clears(Judge *judge, int64 height, Spelling spelling);
extern void judge_free(Judge *judge);
extern int64 sweep_horizon(int64 tip);

static inline bool
verdict_is_disproved(const Verdict *verdict)
{
	return is_disproved(verdict->evidence.standing);
}

#endif
