/*
 * bloom.c
 *	  The filter in which a header has the addresses and topics of its logs.
 */
#include <string.h>

#include "abi/keccak.h"
#include "proof/bloom.h"

#define BITS_OF_A_VALUE 3

/* Counted from the low end of the last byte. */
static size_t
bit_number(const uint8_t *hash, size_t which)
{
	return (size_t) (hash[2 * which] << 8 | hash[2 * which + 1]) % (8 * sizeof(Bloom));
}

void
bloom_add(Bloom *bloom, const uint8_t *value, size_t length)
{
	uint8_t hash[KECCAK256_BYTES];

	keccak256(value, length, hash);
	for (size_t i = 0; i < BITS_OF_A_VALUE; i++)
		bloom->bytes[BLOOM_BYTES - 1 - bit_number(hash, i) / 8] |=
			1 << bit_number(hash, i) % 8;
}

bool
bloom_may_have(const Bloom *bloom, const uint8_t *value, size_t length)
{
	Bloom with_it = *bloom;

	bloom_add(&with_it, value, length);
	return memcmp(&with_it, bloom, sizeof(Bloom)) == 0;
}

/* Chains that keep no bloom give all zeros, or all ones. */
bool
bloom_says_anything(const Bloom *bloom)
{
	return (bloom->bytes[0] != 0 && bloom->bytes[0] != UINT8_MAX) ||
		   memcmp(bloom->bytes, bloom->bytes + 1, BLOOM_BYTES - 1) != 0;
}
