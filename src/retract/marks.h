/*
 * marks.h
 *	  Keep a guard's suspect ranges in step with the wrong rows that stay in its table.
 */
#ifndef REORG_RETRACT_MARKS_H
#define REORG_RETRACT_MARKS_H

#include "retract/find.h"

extern void mark_owed(Guard *guard, const Reorg *reorg, bool without_hash);
extern void mark_rows(const Selection *selection, bool owed);
extern void mark_unswept(Chain *chain, int64 from, int64 to);
extern void narrow_marks(List *suspects, const Selection *found_there);

#endif
