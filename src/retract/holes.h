/*
 * holes.h
 *	  List the heights at which a table with no named loader may lack rows.
 */
#ifndef REORG_RETRACT_HOLES_H
#define REORG_RETRACT_HOLES_H

#include "retract/find.h"

extern void add_hole(const Guard *guard, int64 from, int64 to, const char *reason);
extern void note_holes(const Selection *selection);
extern void note_kept_out(const Guard *guard, int64 height);

#endif
