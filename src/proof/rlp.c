/*
 * rlp.c
 *	  Write Ethereum's RLP, from bytes or from a node's JSON.
 */
#include <string.h>

#include "base/hash_key.h"
#include "proof/rlp.h"

#define LONGEST_SHORT 55
#define NUMBER_BYTES 32

/* Big-endian, with no leading zeros. Returns how many bytes that takes. */
static size_t
write_number(uint8_t *bytes, uint64_t number)
{
	size_t length = 0;

	for (uint64_t rest = number; rest > 0; rest >>= 8)
		length++;
	for (size_t i = length; i > 0; i--, number >>= 8)
		bytes[i - 1] = (uint8_t) number;
	return length;
}

/* Returns its own length. */
size_t
rlp_prefix(uint8_t prefix[RLP_MOST_PREFIX], int kind, size_t length)
{
	size_t more = length <= LONGEST_SHORT ? 0 : write_number(prefix + 1, length);

	prefix[0] = (uint8_t) (kind + (more == 0 ? length : LONGEST_SHORT + more));
	return 1 + more;
}

/* NULL if there is no room. */
static uint8_t *
extend(Rlp *rlp, size_t length)
{
	rlp->has_failed |= length > rlp->capacity - rlp->length;
	if (rlp->has_failed)
		return NULL;
	rlp->length += length;
	return rlp->bytes + rlp->length - length;
}

void
rlp_raw(Rlp *rlp, const uint8_t *bytes, size_t length)
{
	uint8_t *end = extend(rlp, length);

	if (end != NULL)
		memcpy(end, bytes, length);
}

void
rlp_string(Rlp *rlp, const uint8_t *bytes, size_t length)
{
	uint8_t prefix[RLP_MOST_PREFIX];

	if (length != 1 || bytes[0] >= RLP_STRING)
		rlp_raw(rlp, prefix, rlp_prefix(prefix, RLP_STRING, length));
	rlp_raw(rlp, bytes, length);
}

void
rlp_number(Rlp *rlp, uint64_t number)
{
	uint8_t bytes[sizeof(number)];

	rlp_string(rlp, bytes, write_number(bytes, number));
}

/* Make a list of all that was added since the length was "start". */
void
rlp_close_list(Rlp *rlp, size_t start)
{
	size_t length = rlp->length - start;
	uint8_t prefix[RLP_MOST_PREFIX];
	size_t prefix_length = rlp_prefix(prefix, RLP_LIST, length);

	if (extend(rlp, prefix_length) == NULL)
		return;
	memmove(rlp->bytes + start + prefix_length, rlp->bytes + start, length);
	memcpy(rlp->bytes + start, prefix, prefix_length);
}

/* A 0x string of that many bytes, or of ANY_LENGTH. */
void
rlp_json_bytes(Rlp *rlp, const Json *value, int length)
{
	int count = json_byte_count(value);
	uint8_t prefix[RLP_MOST_PREFIX];
	uint8_t *end;

	if (count < 0 || (length != ANY_LENGTH && count != length))
		rlp->has_failed = true;
	else if (count == 1 && json_bytes(value, prefix, 1))
		rlp_string(rlp, prefix, 1);
	else
	{
		rlp_raw(rlp, prefix, rlp_prefix(prefix, RLP_STRING, count));
		end = extend(rlp, count);
		rlp->has_failed = end == NULL || !json_bytes(value, end, count);
	}
}

/* False unless it is a 0x string of a number below 2^256. */
static bool
read_large_number(const Json *value, uint8_t bytes[NUMBER_BYTES])
{
	char digits[2 * NUMBER_BYTES];
	ptrdiff_t count =
		json_is(value, JSON_KIND_STRING) ? value->token_end - value->token - 4 : 0;

	if (count <= 0 || count > (ptrdiff_t) sizeof(digits) ||
		after_0x(value->token + 1) == value->token + 1)
		return false;
	memset(digits, '0', sizeof(digits));
	memcpy(digits + sizeof(digits) - count, value->token + 3, count);
	return bytes_from_hex(digits, NUMBER_BYTES, bytes);
}

void
rlp_json_number(Rlp *rlp, const Json *value)
{
	int64_t small = json_count(value);
	uint8_t bytes[NUMBER_BYTES];
	size_t zeros = 0;

	if (small >= 0)
		rlp_number(rlp, small);
	else if (!read_large_number(value, bytes))
		rlp->has_failed = true;
	else
	{
		while (zeros < NUMBER_BYTES && bytes[zeros] == 0)
			zeros++;
		rlp_string(rlp, bytes + zeros, NUMBER_BYTES - zeros);
	}
}
