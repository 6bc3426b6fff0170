/*
 * refusal_memo.h
 *	  Remember the last branch that did not become canonical.
 */
#ifndef REORG_LINEAGE_REFUSAL_MEMO_H
#define REORG_LINEAGE_REFUSAL_MEMO_H

#include "lineage/decision.h"

extern void refusal_memo_init(void);
extern Decision *refuse_branch(const Chain *chain, Decision *decision, Outcome outcome,
							   Numeric deficit);
extern bool repeat_refusal(const Chain *chain, Decision *decision);

#endif
