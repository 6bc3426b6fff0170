/*
 * word.h
 *	  Values of one 32-byte word: their padding, and numbers to and from them.
 */
#ifndef REORG_ABI_WORD_H
#define REORG_ABI_WORD_H

#include "utils/numeric.h"

#include "abi/abi.h"

extern bool abi_word_is_clean(const AbiType *type, const uint8 *word);
extern Numeric abi_word_to_numeric(const AbiType *type, const uint8 *word);
extern bool abi_word_append_digit(uint8 *word, int base, int digit);
extern void abi_word_negate(uint8 *word);

/* Where the value starts: bytes lie to the left, and all else to the right. */
static inline int
abi_value_offset(const AbiType *type)
{
	if (type->kind == ABI_FIXED_BYTES || type->kind == ABI_FUNCTION)
		return 0;
	return ABI_WORD - type->size;
}

static inline bool
abi_top_bit(const uint8 *bytes)
{
	return (bytes[0] & 0x80) != 0;
}

/* Is each of these bytes "fill"? */
static inline bool
abi_is_filled(const uint8 *bytes, size_t length, uint8 fill)
{
	return length == 0 || (bytes[0] == fill && memcmp(bytes, bytes + 1, length - 1) == 0);
}

#endif
