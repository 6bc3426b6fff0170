/*
 * word.c
 *	  Values of one 32-byte word: their padding, and numbers to and from them.
 *
 * Most amounts have 18 decimals, and are too large for an int64. Those go through
 * numeric's binary input, which takes base-10000 digits as they will be stored:
 * that is quicker than text or arithmetic, and needs none of numeric's internals.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "port/pg_bswap.h"
#include "utils/fmgrprotos.h"

#include "abi/word.h"

/* Of numeric's binary format, whose header has a count, weight, sign and scale. */
#define DIGIT_BASE 10000
#define DIGIT_PLACES 4
#define HEADER_FIELDS 4
#define SIGN_NEGATIVE 0x4000

/* A word and one limb more, for scaling; and the digits of that, two at a time. */
#define LIMBS (ABI_WORD / 4 + 1)
#define MAX_DIGITS 22

/* Is the padding what the ABI prescribes? If not, the value is not of this type. */
bool
abi_word_is_clean(const AbiType *type, const uint8 *word)
{
	int padding = ABI_WORD - type->size;

	if (abi_value_offset(type) == 0)
		return abi_is_filled(word + type->size, padding, 0);
	if (type->kind == ABI_INT && abi_top_bit(word + padding))
		return abi_is_filled(word, padding, 0xFF);
	if (type->kind == ABI_BOOL && word[padding] > 1)
		return false;
	return abi_is_filled(word, padding, 0);
}

/* Multiply by the base and add the digit. Returns false on overflow. */
bool
abi_word_append_digit(uint8 *word, int base, int digit)
{
	int carry = digit;

	for (int i = ABI_WORD - 1; i >= 0; i--)
	{
		carry += word[i] * base;
		word[i] = (uint8) carry;
		carry >>= 8;
	}
	return carry == 0;
}

void
abi_word_negate(uint8 *word)
{
	for (int i = 0; i < ABI_WORD; i++)
		word[i] = (uint8) ~word[i];
	(void) abi_word_append_digit(word, 1, 1);
}

/* The word times "factor", in 32-bit limbs, the most significant first. */
static void
load_limbs(uint32 *limbs, const uint8 *word, uint32 factor)
{
	uint64 carry = 0;

	memcpy(limbs + 1, word, ABI_WORD);
	for (int i = LIMBS - 1; i > 0; i--)
	{
		carry += (uint64) pg_ntoh32(limbs[i]) * factor;
		limbs[i] = (uint32) carry;
		carry >>= 32;
	}
	limbs[0] = (uint32) carry;
}

/* Use up the limbs, and write their digits so as to stop at "end". Returns how many. */
static int
write_digits(uint32 *limbs, uint16 *end)
{
	const uint64 divisor = (uint64) DIGIT_BASE * DIGIT_BASE;
	uint16 *digit = end;
	int first = 0;

	for (;;)
	{
		uint64 rest = 0;

		while (first < LIMBS && limbs[first] == 0)
			first++;
		if (first == LIMBS)
			return (int) (end - digit);
		for (int i = first; i < LIMBS; i++)
		{
			rest = rest << 32 | limbs[i];
			limbs[i] = (uint32) (rest / divisor);
			rest %= divisor;
		}
		*--digit = pg_hton16(rest % DIGIT_BASE);
		*--digit = pg_hton16(rest / DIGIT_BASE);
	}
}

static Numeric
magnitude_to_numeric(const uint8 *magnitude, bool negative, int scale)
{
	/* The decimal point must fall between two digits. */
	static const uint32 factors[DIGIT_PLACES] = {1, 1000, 100, 10};
	int fraction_digits = (scale + DIGIT_PLACES - 1) / DIGIT_PLACES;
	uint32 limbs[LIMBS];
	uint16 buffer[HEADER_FIELDS + MAX_DIGITS];
	uint16 *header;
	StringInfoData message = {0};
	int count;

	load_limbs(limbs, magnitude, factors[scale % DIGIT_PLACES]);
	count = write_digits(limbs, buffer + lengthof(buffer));

	header = buffer + MAX_DIGITS - count;
	header[0] = pg_hton16(count);
	header[1] = pg_hton16(count - fraction_digits - 1);
	header[2] = pg_hton16(negative ? SIGN_NEGATIVE : 0);
	header[3] = pg_hton16(scale);
	message.data = (char *) header;
	message.len = (int) sizeof(uint16) * (HEADER_FIELDS + count);
	return DatumGetNumeric(DirectFunctionCall3(numeric_recv, PointerGetDatum(&message),
											   ObjectIdGetDatum(InvalidOid),
											   Int32GetDatum(-1)));
}

/* The exact value of a clean word, of an integer or fixed-point type. */
Numeric
abi_word_to_numeric(const AbiType *type, const uint8 *word)
{
	const uint8 *low = word + ABI_WORD - sizeof(int64);
	bool negative = type->kind == ABI_INT && abi_top_bit(word);
	uint8 magnitude[ABI_WORD];

	if (type->scale == 0 && abi_top_bit(low) == negative &&
		abi_is_filled(word, low - word, negative ? 0xFF : 0))
	{
		uint64 bits;

		memcpy(&bits, low, sizeof(bits));
		return int64_to_numeric((int64) pg_ntoh64(bits));
	}

	memcpy(magnitude, word, ABI_WORD);
	if (negative)
		abi_word_negate(magnitude);
	return magnitude_to_numeric(magnitude, negative, type->scale);
}
