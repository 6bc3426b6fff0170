/*
 * keccak.h
 *	  Ethereum's hash function. Needs nothing from the server.
 */
#ifndef REORG_ABI_KECCAK_H
#define REORG_ABI_KECCAK_H

#include <nettle/sha3.h>

#define KECCAK256_BYTES 32

/* All zeros at first. */
typedef struct Keccak
{
	struct sha3_state state;
	size_t filled;
} Keccak;

extern void keccak_add(Keccak *keccak, const void *input, size_t length);
extern void keccak_finish(Keccak *keccak, uint8_t hash[KECCAK256_BYTES]);
extern void keccak256(const void *input, size_t length, uint8_t hash[KECCAK256_BYTES]);

#endif
