/*
 * canonical_cache.h
 *	  What the canonical chain has at each height, cached for one reader.
 */
#ifndef REORG_VERDICT_CANONICAL_CACHE_H
#define REORG_VERDICT_CANONICAL_CACHE_H

#include "verdict/canonical_index.h"

typedef struct CanonicalCache CanonicalCache;

extern CanonicalCache *canonical_cache_create(const Chain *chain, int64 tip);
extern CanonicalBlock canonical_block_at(CanonicalCache *self, int64 height,
										 const bytea *key);
extern const CanonicalIndex *canonical_index_at(const CanonicalCache *self, int64 height);
extern void canonical_cache_free(CanonicalCache *self);

#endif
