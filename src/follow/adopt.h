/*
 * adopt.h
 *	  Record the branch that a quorum has shown.
 */
#ifndef REORG_FOLLOW_ADOPT_H
#define REORG_FOLLOW_ADOPT_H

#include "follow/step.h"

/* How a rival branch begins. */
typedef enum Root
{
	ROOT_LINKED, /* on a recorded header */
	ROOT_IN_GAP, /* above a recorded header that its endpoint has too */
	ROOT_PASSED	 /* where an admin has let lineage break */
} Root;

extern StepResult adopt_extension(Step *step);
extern StepResult adopt_rival(Step *step, Root root);
extern StepResult adopt_withdrawal(Step *step);

#endif
