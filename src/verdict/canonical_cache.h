/*
 * canonical_cache.h
 *	  What the canonical chain has at each height, cached for one reader.
 */
#ifndef REORG_VERDICT_CANONICAL_CACHE_H
#define REORG_VERDICT_CANONICAL_CACHE_H

#include "catalog/header.h"

/* All zero in a gap, and above the tip. */
typedef struct Proof
{
	const char *key; /* of the canonical header, until the next call; or NULL */
	int key_length;
	bool skipped;
	bool released;
} Proof;

typedef struct Proofs Proofs;

extern Proofs *proofs_create(const Chain *chain, int64 tip);
extern Proof proof_at(Proofs *proofs, int64 height);
extern void proofs_free(Proofs *proofs);

#endif
