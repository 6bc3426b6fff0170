/*
 * doubt.h
 *	  Whether to believe a node whose head is no higher than our tip.
 */
#ifndef REORG_FOLLOW_DOUBT_H
#define REORG_FOLLOW_DOUBT_H

#include "follow/step.h"

extern StepResult take_doubtful_head(Step *step);
extern StepResult take_standing_of_tip(Step *step);
extern StepResult take_agreeing_head(Step *step, bool recorded);

#endif
