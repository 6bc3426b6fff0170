/*
 * cut.h
 *	  A cut: the height at which several tables are read together.
 */
#ifndef REORG_CATALOG_CUT_H
#define REORG_CATALOG_CUT_H

#include "base/int64_list.h"
#include "catalog/guard.h"

#define NO_CUT INT64CONST(-1)

/* For each of some tables, the height to which its cuts must fall. */
typedef struct Ceilings
{
	Int64List guard_ids;
	Int64List heights;
} Ceilings;

extern int64 cut_height(int64 cut_id);
extern Oid cut_view(int64 cut_id, const Guard *guard);
extern bool chain_has_cuts(const Chain *chain);
extern bool cut_has_shown(const Chain *chain, int64 height);
extern bool guard_is_in_a_cut(const Guard *guard);
extern void add_ceiling(Ceilings *ceilings, const Guard *guard, int64 height);
extern void cuts_lower(const Chain *chain, Ceilings ceilings, const char *why);

#endif
