/*
 * keccak.h
 *	  Ethereum's hash function.
 */
#ifndef REORG_ABI_KECCAK_H
#define REORG_ABI_KECCAK_H

#define KECCAK256_BYTES 32

extern void keccak256(const void *input, size_t length, uint8 hash[KECCAK256_BYTES]);

#endif
