/*
 * bloom.h
 *	  The filter in which a header has the addresses and topics of its logs.
 */
#ifndef REORG_PROOF_BLOOM_H
#define REORG_PROOF_BLOOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOOM_BYTES 256

typedef struct Bloom
{
	uint8_t bytes[BLOOM_BYTES];
} Bloom;

extern void bloom_add(Bloom *bloom, const uint8_t *value, size_t length);
extern bool bloom_may_have(const Bloom *bloom, const uint8_t *value, size_t length);
extern bool bloom_says_anything(const Bloom *bloom);

#endif
