/*
 * hash_key.c
 *	  The comparable form of a block hash.
 *
 * Two hashes are the same exactly when their keys are. A key is a tag byte and
 * then either the value of a hex hash without its leading zeros, or the text of
 * any other hash. Keys are stored, so this format must not change.
 */
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/hash_key.h"

#define TAG_HEX 0
#define TAG_VERBATIM 1

/* Zeros in Solana's base58 are 32 ones, which read as hex. */
#define SOLANA_ZERO_BYTES 16

/* The value of each hex digit plus one, and 0 for any other byte. */
static const unsigned char digit_table[256] = {
	['0'] = 1,	['1'] = 2,	['2'] = 3,	['3'] = 4,	['4'] = 5,	['5'] = 6,
	['6'] = 7,	['7'] = 8,	['8'] = 9,	['9'] = 10, ['a'] = 11, ['b'] = 12,
	['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16, ['A'] = 11, ['B'] = 12,
	['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
};

static inline int
digit_value(char digit)
{
	return digit_table[(unsigned char) digit] - 1;
}

static size_t
prefix_length(const char *hash, size_t length)
{
	if (length >= 2 && (hash[0] == '0' || hash[0] == '\\') &&
		(hash[1] == 'x' || hash[1] == 'X'))
		return 2;
	return 0;
}

static size_t
verbatim_key(const char *hash, size_t length, char *key)
{
	key[0] = TAG_VERBATIM;
	memcpy(key + 1, hash, length);
	return length + 1;
}

#ifdef __SSE2__
static inline __m128i
each_between(__m128i chars, char low, char high)
{
	return _mm_and_si128(_mm_cmpgt_epi8(chars, _mm_set1_epi8((char) (low - 1))),
						 _mm_cmplt_epi8(chars, _mm_set1_epi8((char) (high + 1))));
}
#endif

/*
 * Read sixteen digits at a time, since a scan of unswept rows reads every row's hash.
 * Returns how many bytes that gave. The rest, from any that is not hex, is left to the
 * caller.
 */
static inline size_t
bytes_from_vectors(const char *digits, size_t count, char *bytes)
{
	size_t done = 0;

#ifdef __SSE2__
	for (; done + sizeof(__m128i) / 2 <= count; done += sizeof(__m128i) / 2)
	{
		__m128i chars = _mm_loadu_si128((const __m128i *) (digits + 2 * done));
		__m128i letters =
			each_between(_mm_or_si128(chars, _mm_set1_epi8('a' - 'A')), 'a', 'f');
		__m128i values =
			_mm_add_epi8(_mm_and_si128(chars, _mm_set1_epi8(0x0f)),
						 _mm_and_si128(letters, _mm_set1_epi8(10 - ('a' & 0x0f))));
		__m128i pairs = _mm_or_si128(_mm_slli_epi16(values, 4), _mm_srli_epi16(values, 8));

		if (_mm_movemask_epi8(_mm_or_si128(letters, each_between(chars, '0', '9'))) !=
			0xffff)
			break;
		pairs = _mm_and_si128(pairs, _mm_set1_epi16(0xff));
		_mm_storel_epi64((__m128i *) (bytes + done), _mm_packus_epi16(pairs, pairs));
	}
#endif
	return done;
}

/*
 * Read two digits for each byte. False if any is not hex, where hex_decode() would raise.
 */
bool
bytes_from_hex(const char *digits, size_t count, void *bytes)
{
	int invalid = 0; /* negative once a byte is no digit */

	for (size_t i = bytes_from_vectors(digits, count, bytes); i < count; i++)
	{
		int high = digit_value(digits[2 * i]);
		int low = digit_value(digits[2 * i + 1]);

		invalid |= high | low;
		((char *) bytes)[i] = (char) (high * 16 + low);
	}
	return invalid >= 0;
}

size_t
key_from_text(const char *hash, size_t length, char *key)
{
	size_t at = prefix_length(hash, length);
	size_t size = 1;
	int invalid = 0;

	while (at < length && hash[at] == '0')
		at++;

	key[0] = TAG_HEX;
	if ((length - at) % 2 == 1)
	{
		invalid = digit_value(hash[at++]);
		key[size++] = (char) invalid;
	}
	if (invalid < 0 || !bytes_from_hex(hash + at, (length - at) / 2, key + size))
		return verbatim_key(hash, length, key);
	return size + (length - at) / 2;
}

size_t
key_from_bytes(const char *hash, size_t length, char *key)
{
	while (length > 0 && *hash == 0)
	{
		hash++;
		length--;
	}
	key[0] = TAG_HEX;
	memcpy(key + 1, hash, length);
	return length + 1;
}

/* Is this what '0xab...'::bytea gives: the characters, in place of the value? */
bool
bytes_spell_hex(const char *hash, size_t length)
{
	if (length < 3 || hash[0] != '0' || prefix_length(hash, length) == 0)
		return false;
	for (size_t at = 2; at < length; at++)
		if (digit_value(hash[at]) < 0)
			return false;
	return true;
}

bool
text_is_empty_hash(const char *hash, size_t length)
{
	return length == prefix_length(hash, length);
}

/* Is it all zeros, which chains write where there is no block? */
bool
key_is_placeholder(const char *key, size_t length)
{
	if (key[0] != TAG_HEX || (length != 1 && length != 1 + SOLANA_ZERO_BYTES))
		return false;
	for (size_t at = 1; at < length; at++)
		if (key[at] != 0x11)
			return false;
	return true;
}
