/*
 * trie.h
 *	  The root of the Merkle Patricia trie that Ethereum makes of a list.
 */
#ifndef REORG_PROOF_TRIE_H
#define REORG_PROOF_TRIE_H

#include "abi/keccak.h"
#include "proof/rlp.h"

/*
 * An item's encoding, of at least 32 bytes, which must last until the next call. NULL if it
 * has none. Places are asked for in the order 1 to 127, 0, and then from 128 up.
 */
typedef const Rlp *(*TrieItem)(void *list, int place);

extern bool trie_root(TrieItem item, void *list, int count, uint8_t root[KECCAK256_BYTES]);

#endif
