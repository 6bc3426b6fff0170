/*
 * keccak.c
 *	  Ethereum's hash function. Needs nothing from the server.
 *
 * It is Keccak as submitted, which pads otherwise than the SHA-3 that libraries
 * offer. So the permutation is nettle's, and the sponge around it is ours.
 */
#include <nettle/macros.h>

#include "abi/keccak.h"

#define BLOCK_BYTES 136
#define LANE_BYTES 8

/* The state's lanes are little-endian, whatever the machine is. */
static inline void
absorb(Keccak *keccak, size_t at, uint64_t bytes)
{
	keccak->state.a[at / LANE_BYTES] ^= bytes << (at % LANE_BYTES * 8);
}

void
keccak_add(Keccak *keccak, const void *input, size_t length)
{
	const uint8_t *bytes = input;
	size_t filled = keccak->filled;

	while (length > 0)
	{
		size_t taken = filled % LANE_BYTES == 0 && length >= LANE_BYTES ? LANE_BYTES : 1;

		absorb(keccak, filled, taken == 1 ? *bytes : LE_READ_UINT64(bytes));
		bytes += taken;
		length -= taken;
		filled += taken;
		if (filled == BLOCK_BYTES)
		{
			sha3_permute(&keccak->state);
			filled = 0;
		}
	}
	keccak->filled = filled;
}

void
keccak_finish(Keccak *keccak, uint8_t hash[KECCAK256_BYTES])
{
	absorb(keccak, keccak->filled, 0x01);
	absorb(keccak, BLOCK_BYTES - 1, 0x80);
	sha3_permute(&keccak->state);
	for (size_t at = 0; at < KECCAK256_BYTES; at += LANE_BYTES)
		LE_WRITE_UINT64(hash + at, keccak->state.a[at / LANE_BYTES]);
}

void
keccak256(const void *input, size_t length, uint8_t hash[KECCAK256_BYTES])
{
	Keccak keccak = {0};

	keccak_add(&keccak, input, length);
	keccak_finish(&keccak, hash);
}
