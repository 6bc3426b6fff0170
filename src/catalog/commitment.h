/*
 * commitment.h
 *	  What the newest headers commit to, so that none is fetched twice.
 */
#ifndef REORG_CATALOG_COMMITMENT_H
#define REORG_CATALOG_COMMITMENT_H

#include "catalog/header.h"
#include "proof/commitment.h"

extern void commitments_keep(const Chain *chain, List *headers);
extern bool commitment_recall(const Chain *chain, const Header *header,
							  Commitment *commitment);

#endif
