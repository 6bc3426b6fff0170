/*
 * apply.h
 *	  Bring a chain's guarded tables into line with a reorg or a rewind.
 */
#ifndef REORG_RETRACT_APPLY_H
#define REORG_RETRACT_APPLY_H

#include "catalog/event.h"
#include "retract/plan.h"

extern void apply_plan(RetractionPlan *plan, const Reorg *reorg);
extern void add_holes(const Target *target, const Reorg *reorg);
extern void note_hold(int64 guard_id, int64 loader_id, int64 from);
extern void note_failure(Guard *guard, const ErrorData *error);

#endif
