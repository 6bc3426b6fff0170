/*
 * hold.h
 *	  Record a reorg without waiting for any table, and catch up with it later.
 */
#ifndef REORG_RETRACT_HOLD_H
#define REORG_RETRACT_HOLD_H

#include "retract/plan.h"

extern void apply_discreetly(RetractionPlan *plan, const Reorg *reorg);
extern void apply_or_hold(RetractionPlan *plan, const Reorg *reorg);
extern void release_loader(Chain *chain, int64 loader_id);
extern void release_what_is_free(Chain *chain);
extern void wait_for_no_table(void);

#endif
