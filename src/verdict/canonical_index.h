/*
 * canonical_index.h
 *	  The canonical headers of a wide range of heights, for a reader that jumps about in it.
 */
#ifndef REORG_VERDICT_CANONICAL_INDEX_H
#define REORG_VERDICT_CANONICAL_INDEX_H

#include "catalog/header.h"

/*
 * How a row's block stands to the canonical chain. All false in a gap, and above the tip.
 */
typedef struct CanonicalBlock
{
	bool recorded; /* there is a header at its height */
	bool matches;  /* and it has the row's key */
	bool released;
	bool skipped;
} CanonicalBlock;

typedef struct CanonicalIndex CanonicalIndex;

extern CanonicalIndex *canonical_index_load(const Chain *chain, int64 from, int64 to,
											int64 tip);
extern bool canonical_index_covers(const CanonicalIndex *self, int64 height);
extern bool canonical_index_is_full(const CanonicalIndex *self);
extern void canonical_index_prefetch(const CanonicalIndex *self, int64 height);
extern CanonicalBlock canonical_index_find(const CanonicalIndex *self, int64 height,
										   const bytea *key);
extern void canonical_index_free(CanonicalIndex *self);

#endif
