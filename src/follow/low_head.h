/*
 * low_head.h
 *	  Whether to believe an endpoint whose head is no higher than our tip.
 */
#ifndef REORG_FOLLOW_LOW_HEAD_H
#define REORG_FOLLOW_LOW_HEAD_H

#include "follow/step.h"

extern bool is_convincing(Step *step);
extern StepResult put_off_branch(Step *step);
extern StepResult take_genesis_check(Step *step);
extern StepResult take_low_head(Step *step);
extern StepResult take_block_at_our_tip(Step *step);
extern StepResult take_our_tip(Step *step);

#endif
