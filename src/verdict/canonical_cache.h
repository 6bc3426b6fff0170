/*
 * canonical_cache.h
 *	  What the canonical chain has at each height, cached for one reader.
 */
#ifndef REORG_VERDICT_CANONICAL_CACHE_H
#define REORG_VERDICT_CANONICAL_CACHE_H

#include "catalog/header.h"

/* All zero in a gap, and above the tip. */
typedef struct CanonicalBlock
{
	const char *key; /* of the canonical header, until the next call; or NULL */
	int key_length;
	bool skipped;
	bool released;
} CanonicalBlock;

typedef struct CanonicalCache CanonicalCache;

extern CanonicalCache *canonical_cache_create(const Chain *chain, int64 tip);
extern CanonicalBlock canonical_block_at(CanonicalCache *self, int64 height);
extern void canonical_cache_free(CanonicalCache *self);

#endif
