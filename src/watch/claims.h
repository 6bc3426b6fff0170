/*
 * claims.h
 *	  The heights that this transaction has claimed for each loader.
 */
#ifndef REORG_WATCH_CLAIMS_H
#define REORG_WATCH_CLAIMS_H

#include "catalog/guard.h"

extern void claims_init(void);
extern void claim_heights(int64 loader_id, int64 from, int64 to);
extern void claims_take_back(int64 loader_id, int64 from);
extern bool is_claimed(int64 loader_id, int64 height);
extern void require_claim_by_commit(const Guard *guard, int64 height);
extern void refuse_unclaimed(int64 guard_id, int64 height);

#endif
