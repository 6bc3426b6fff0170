/*
 * trie.h
 *	  The root of the Merkle Patricia trie that Ethereum makes of a list.
 */
#ifndef REORG_PROOF_TRIE_H
#define REORG_PROOF_TRIE_H

#include "abi/keccak.h"
#include "proof/rlp.h"

/* Writes an item's encoding, or fails "rlp" if it has none. */
typedef void (*TrieEncoder)(Rlp *rlp, const Json *item, int variants);

typedef struct TrieItems
{
	const Json *first;
	int count;
	TrieEncoder encode;
	int variants; /* passed to it */
	Rlp scratch;  /* has room for any one encoding */
} TrieItems;

extern bool trie_root(TrieItems items, uint8_t root[KECCAK256_BYTES]);
extern size_t trie_longest_item(const Json *first);

#endif
