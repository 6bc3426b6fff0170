/*
 * merkle.c
 *	  Bitcoin's hash function, and the root of a block's transactions.
 */
#include <string.h>

#include <nettle/sha2.h>

#include "proof/merkle.h"

void
sha256_twice(const void *input, size_t length, uint8_t hash[SHA256_BYTES])
{
	struct sha256_ctx state;

	sha256_init(&state);
	sha256_update(&state, length, input);
	sha256_digest(&state, SHA256_BYTES, hash);
	sha256_update(&state, SHA256_BYTES, hash);
	sha256_digest(&state, SHA256_BYTES, hash);
}

/*
 * Leaves it in the first hash, and needs room for one more. An odd hash is paired with
 * itself, so a list with its end repeated has the same root. For such a list, or an empty
 * one, it is false.
 */
bool
merkle_root(uint8_t (*hashes)[SHA256_BYTES], int count)
{
	for (; count > 1; count = (count + 1) / 2)
	{
		memcpy(hashes[count], hashes[count - 1], SHA256_BYTES);
		for (int i = 0; i < count; i += 2)
		{
			if (i + 1 < count && memcmp(hashes[i], hashes[i + 1], SHA256_BYTES) == 0)
				return false;
			sha256_twice(hashes + i, 2 * sizeof(hashes[i]), hashes[i / 2]);
		}
	}
	return count == 1;
}
