/*
 * level.h
 *	  What endpoints that agree with lineage give: marks, identity and the heartbeat.
 */
#ifndef REORG_FOLLOW_LEVEL_H
#define REORG_FOLLOW_LEVEL_H

#include "follow/step.h"

extern void raise_marks(Step *step);
extern void store_network(Step *step);
extern StepResult learn_genesis(Step *step);
extern StepResult take_genesis(Step *step);
extern void beat_if_level(Step *step, const Header *tip);

#endif
