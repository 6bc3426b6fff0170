/*
 * receipts.h
 *	  Whether receipts are those that a header commits to.
 */
#ifndef REORG_PROOF_RECEIPTS_H
#define REORG_PROOF_RECEIPTS_H

#include "proof/commitment.h"

typedef enum ReceiptsVerdict
{
	RECEIPTS_OF_OTHERS, /* they are not those of the header's transactions, in order */
	RECEIPTS_DISPROVED,
	RECEIPTS_UNPROVABLE, /* there is no root, or we may not have their true encoding */
	RECEIPTS_PROVED
} ReceiptsVerdict;

/* The places of the receipts that the root covers. The others are as the node gave them. */
typedef struct Covered
{
	int first;
	int end;
} Covered;

/* Each takes the first of a list of receipts, or NULL for none. */
extern size_t receipts_scratch_bytes(const Json *receipts);
extern ReceiptsVerdict receipts_prove(const Commitment *commitment, const Json *receipts,
									  uint8_t *scratch, Covered *covered);

#endif
