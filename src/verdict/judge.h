/*
 * judge.h
 *	  What lineage proves about a row.
 */
#ifndef REORG_VERDICT_JUDGE_H
#define REORG_VERDICT_JUDGE_H

#include "catalog/header.h"

/* Neither proven nor disproved means unknown. */
typedef struct Verdict
{
	bytea *key; /* NULL if the row has no hash */
	bool proven;
	bool disproved;
	bool released;	/* its block was released when a reorg last removed it */
	bool misplaced; /* its hash is recorded at another height */
	Header *rival;	/* its block, if that is recorded and off the chain */
} Verdict;

typedef struct Judge Judge;

extern Judge *judge_create(const Chain *chain);
extern int64 judge_tip(const Judge *judge);
extern const Verdict *judge_row(Judge *judge, int64 height, Spelling spelling);
extern void judge_free(Judge *judge);

static inline bool
verdict_is_superseded(const Verdict *verdict)
{
	return verdict->disproved && verdict->rival != NULL &&
		   verdict->rival->status == STATUS_SUPERSEDED;
}

#endif
