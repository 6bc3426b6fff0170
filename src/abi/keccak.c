/*
 * keccak.c
 *	  Ethereum's hash function.
 *
 * It is Keccak as submitted, which pads otherwise than the SHA-3 that libraries
 * offer. So the permutation is nettle's, and the sponge around it is ours.
 */
#include "postgres.h"

#include <nettle/sha3.h>

#include "abi/keccak.h"

#define BLOCK_BYTES 136

/* The state's lanes are little-endian, whatever the machine is. */
static inline void
absorb(struct sha3_state *state, size_t at, uint8 byte)
{
	state->a[at / 8] ^= (uint64) byte << (at % 8 * 8);
}

void
keccak256(const void *input, size_t length, uint8 hash[KECCAK256_BYTES])
{
	const uint8 *bytes = input;
	struct sha3_state state = {0};
	size_t filled = 0;

	for (size_t i = 0; i < length; i++)
	{
		absorb(&state, filled++, bytes[i]);
		if (filled == BLOCK_BYTES)
		{
			sha3_permute(&state);
			filled = 0;
		}
	}
	absorb(&state, filled, 0x01);
	absorb(&state, BLOCK_BYTES - 1, 0x80);
	sha3_permute(&state);

	for (int i = 0; i < KECCAK256_BYTES; i++)
		hash[i] = (uint8) (state.a[i / 8] >> (i % 8 * 8));
}
