/*
 * cut.h
 *	  A cut: the height at which several tables are read together.
 */
#ifndef REORG_CATALOG_CUT_H
#define REORG_CATALOG_CUT_H

#include "base/int64_list.h"
#include "catalog/guard.h"

#define NO_CUT INT64CONST(-1)

/* Heights above which what some tables show is in question. */
typedef struct Doubts
{
	Int64List guard_ids;
	Int64List heights;
} Doubts;

extern int64 cut_height(int64 cut_id);
extern Oid cut_view(int64 cut_id, const Guard *guard);
extern bool chain_has_cuts(const Chain *chain);
extern bool cut_has_shown(const Chain *chain, int64 height);
extern bool guard_is_in_a_cut(const Guard *guard);
extern void doubt_above(Doubts *doubts, const Guard *guard, int64 height);
extern void cuts_lower(const Chain *chain, Doubts doubts, const char *why);

#endif
