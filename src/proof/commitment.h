/*
 * commitment.h
 *	  What an EVM header says of its block's receipts.
 */
#ifndef REORG_PROOF_COMMITMENT_H
#define REORG_PROOF_COMMITMENT_H

#include "abi/keccak.h"
#include "json/json.h"
#include "proof/bloom.h"

/* In place of a count. */
#define NO_TRANSACTION_LIST (-1)
#define LOST_TRANSACTION_LIST (-2)

/* It has no pointers, so it can be stored as it is. */
typedef struct Commitment
{
	uint8_t hash[KECCAK256_BYTES];
	uint8_t parent[KECCAK256_BYTES]; /* if the hash matches */
	uint8_t root[KECCAK256_BYTES];
	uint8_t listed[KECCAK256_BYTES];	 /* the hash of its transactions' hashes */
	uint8_t state_sync[KECCAK256_BYTES]; /* the hash that Polygon would give its own */
	Bloom bloom;						 /* all zeros if it has none */
	int transactions;
	bool has_root;			 /* one that is not all zeros */
	bool hash_matches;		 /* so nobody can have made up the root and the bloom */
	bool may_have_outsiders; /* transactions that neither of the two covers */
	bool has_state_roots;	 /* in its receipts, in place of a status */
} Commitment;

extern void commitment_read(Commitment *commitment, const Json *header);
extern bool transaction_hash(const Json *transaction, uint8_t hash[KECCAK256_BYTES]);

#endif
