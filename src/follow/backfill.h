/*
 * backfill.h
 *	  Fetch the headers below the oldest, and in the gaps above it.
 */
#ifndef REORG_FOLLOW_BACKFILL_H
#define REORG_FOLLOW_BACKFILL_H

#include "follow/step.h"

extern void note_history_failure(Poller *poller, const char *why);
extern StepResult start_backfill(Step *step);
extern StepResult take_history(Step *step);
extern StepResult take_history_parent(Step *step);
extern StepResult take_lone_header(Step *step);
extern StepResult take_headers_under_break(Step *step);

#endif
