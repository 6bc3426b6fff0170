/*
 * conflict.h
 *	  Walk a node's branch back to where it parts from ours, and record it.
 */
#ifndef REORG_FOLLOW_CONFLICT_H
#define REORG_FOLLOW_CONFLICT_H

#include "follow/step.h"
#include "lineage/decision.h"

extern StepResult follow_outcome(Step *step, const Decision *decision);
extern StepResult record_downwards(Step *step, List *headers);
extern StepResult take_conflict(Step *step, List *headers);
extern StepResult take_ancestry(Step *step, List *headers);

#endif
