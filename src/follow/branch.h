/*
 * branch.h
 *	  Find the headers that an endpoint has and lineage lacks, and link them to it.
 */
#ifndef REORG_FOLLOW_BRANCH_H
#define REORG_FOLLOW_BRANCH_H

#include "follow/step.h"

extern void forget_branch(Poller *poller);
extern StepResult refuse_network(Step *step, const char *why);
extern bool has_other_genesis(const Step *step);
extern StepResult refuse_stranger(Step *step);
extern StepResult take_genesis_at_obstacle(Step *step);
extern StepResult branch_from_head(Step *step);
extern StepResult branch_upwards(Step *step);
extern StepResult take_higher_headers(Step *step);
extern StepResult take_lower_headers(Step *step);
extern StepResult take_ancestry(Step *step);
extern StepResult take_header_under_gap(Step *step);

#endif
