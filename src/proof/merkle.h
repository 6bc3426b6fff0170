/*
 * merkle.h
 *	  Bitcoin's hash function, and the root of a block's transactions.
 */
#ifndef REORG_PROOF_MERKLE_H
#define REORG_PROOF_MERKLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHA256_BYTES 32

extern void sha256_twice(const void *input, size_t length, uint8_t hash[SHA256_BYTES]);
extern bool merkle_root(uint8_t (*hashes)[SHA256_BYTES], int count);

#endif
