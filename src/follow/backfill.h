/*
 * backfill.h
 *	  Fetch the headers below the oldest.
 */
#ifndef REORG_FOLLOW_BACKFILL_H
#define REORG_FOLLOW_BACKFILL_H

#include "follow/step.h"

extern StepResult start_backfill(Step *step);
extern StepResult take_backfill(Step *step, List *headers);

#endif
