/*
 * poll.h
 *	  One endpoint's poll, from its status to whatever lineage lacks.
 */
#ifndef REORG_FOLLOW_POLL_H
#define REORG_FOLLOW_POLL_H

#include "follow/step.h"

extern StepResult follow_take_answer(Step *step);

#endif
