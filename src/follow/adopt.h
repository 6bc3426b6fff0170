/*
 * adopt.h
 *	  Record the branch that a quorum has shown.
 */
#ifndef REORG_FOLLOW_ADOPT_H
#define REORG_FOLLOW_ADOPT_H

#include "follow/step.h"

extern StepResult adopt_extension(Step *step);
extern StepResult adopt_rival(Step *step, bool is_linked);
extern StepResult adopt_withdrawal(Step *step);

#endif
