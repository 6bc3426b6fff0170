/*
 * bitcoin_address.c
 *	  Tell a Bitcoin address from a mistake.
 *
 * Chains differ in their prefixes, so only the checksum is looked at.
 */
#include "postgres.h"

#include "utils/formatting.h"

#include "dataset/bitcoin_address.h"
#include "proof/merkle.h"

#define BASE58 "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
#define BASE32 "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
#define LONGEST 128
#define SHORTEST_BYTES 25
#define CHECKSUM_BYTES 4
#define CHECKSUM_DIGITS 6

/* What the checksum comes to, by BIP 173 and BIP 350. */
#define BECH32 1
#define BECH32M 0x2bc830a3

static bool
is_base58(const char *text)
{
	static const char digits[] = BASE58;
	uint8 bytes[LONGEST] = {0};
	uint8 hash[SHA256_BYTES];
	int first = 0;

	if (text[strspn(text, BASE58)] != '\0')
		return false;
	for (const char *digit = text; *digit != '\0'; digit++)
	{
		int carry = (int) (strchr(digits, *digit) - digits);

		for (int i = LONGEST - 1; i >= 0; i--)
		{
			carry += bytes[i] * (int) strlen(BASE58);
			bytes[i] = (uint8) carry;
			carry >>= BITS_PER_BYTE;
		}
	}
	while (first < LONGEST && bytes[first] == 0)
		first++;

	/* Each 1 at its start is a byte of zero. */
	first -= (int) strspn(text, "1");
	if (first < 0 || LONGEST - first < SHORTEST_BYTES)
		return false;
	sha256_twice(bytes + first, LONGEST - first - CHECKSUM_BYTES, hash);
	return memcmp(hash, bytes + LONGEST - CHECKSUM_BYTES, CHECKSUM_BYTES) == 0;
}

static uint32
add_to_checksum(uint32 sum, uint32 digit)
{
	static const uint32 generator[] = {0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd,
									   0x2a1462b3};
	uint32 next = (sum & 0x1ffffff) << 5 ^ digit;

	for (int i = 0; i < lengthof(generator); i++)
		next ^= sum >> (25 + i) & 1 ? generator[i] : 0;
	return next;
}

static bool
is_bech32(const char *text)
{
	static const char digits[] = BASE32;
	const char *separator = strrchr(text, '1');
	uint32 sum = 1;

	if (separator == NULL || separator == text ||
		strlen(separator + 1) <= CHECKSUM_DIGITS ||
		separator[1 + strspn(separator + 1, digits)] != '\0')
		return false;
	for (const char *at = text; at < separator; at++)
		sum = add_to_checksum(sum, (uint8) *at >> 5);
	sum = add_to_checksum(sum, 0);
	for (const char *at = text; at < separator; at++)
		sum = add_to_checksum(sum, *at & 31);
	for (const char *at = separator + 1; *at != '\0'; at++)
		sum = add_to_checksum(sum, strchr(digits, *at) - digits);
	return sum == BECH32 || sum == BECH32M;
}

/* Bitcoin Cash's, which has a prefix and a colon. Its checksum is not tested. */
static bool
is_cash_address(const char *text)
{
	const char *colon = text + strspn(text, "abcdefghijklmnopqrstuvwxyz");

	return colon > text && *colon == ':' && strlen(colon) > SHORTEST_BYTES &&
		   colon[1 + strspn(colon + 1, BASE32)] == '\0';
}

/* As a node spells it. NULL if it is none. */
char *
bitcoin_address(const char *text)
{
	char *lower;

	if (strlen(text) > LONGEST)
		return NULL;
	lower = asc_tolower(text, strlen(text));
	if (is_bech32(lower) || is_cash_address(lower))
		return lower;
	return is_base58(text) ? pstrdup(text) : NULL;
}
