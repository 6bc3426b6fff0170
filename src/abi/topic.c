/*
 * topic.c
 *	  The topic that a log has when an indexed argument has a given value.
 *
 * A wrong topic matches nothing and nobody is told, so a value that is not plainly
 * of the argument's type is an error.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "abi/keccak.h"
#include "abi/scanner.h"
#include "abi/type.h"
#include "abi/word.h"

#define HEX_DIGITS ABI_DIGITS "abcdefABCDEF"

/* A value, and the argument that it is meant for. */
typedef struct Wanted
{
	const AbiField *field;
	const JsonbValue *scalar;
	char *text; /* of a string or a number; empty for anything else */
} Wanted;

static void refuse_value(const Wanted *self, const char *hint) __attribute__((noreturn));

static char *
shown_value(const Wanted *self)
{
	switch (self->scalar->type)
	{
		case jbvString:
			return psprintf("\"%s\"", abi_excerpt(self->text, strlen(self->text)));
		case jbvNumeric:
			return abi_excerpt(self->text, strlen(self->text));
		case jbvBool:
			return self->scalar->val.boolean ? "true" : "false";
		case jbvNull:
			return "null";
		default:
			return "an array or an object";
	}
}

static void
refuse_value(const Wanted *self, const char *hint)
{
	StringInfoData type;

	initStringInfo(&type);
	abi_spell_type(&type, self->field->type, false);
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("argument \"%s\" of type %s cannot be matched with %s",
						   self->field->key, type.data, shown_value(self)),
					errhint("%s", hint)));
}

/* The digits of a string that is 0x and hex digits, or else NULL. */
static const char *
hex_digits(const char *text)
{
	if (pg_strncasecmp(text, "0x", 2) != 0 ||
		text[2 + strspn(text + 2, HEX_DIGITS)] != '\0')
		return NULL;
	return text + 2;
}

static bool
read_hex(const Wanted *self, size_t length, void *bytes)
{
	const char *digits = hex_digits(self->text);

	if (digits == NULL || strlen(digits) != 2 * length)
		return false;
	hex_decode(digits, 2 * length, bytes);
	return true;
}

static bool
append_digits(uint8 *word, int base, const char *digits, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		int digit = pg_ascii_tolower(digits[i]);

		if (!abi_word_append_digit(word, base,
								   digit <= '9' ? digit - '0' : digit - 'a' + 10))
			return false;
	}
	return true;
}

/* A number without its sign, in units of its last place. Returns false on overflow. */
static bool
read_magnitude(const Wanted *self, const char *text, uint8 *word)
{
	int scale = self->field->type->scale;
	const char *hex = hex_digits(text);
	size_t whole = strspn(text, ABI_DIGITS);
	const char *fraction = text + whole + (text[whole] == '.');
	size_t places = strspn(fraction, ABI_DIGITS);
	bool fits;

	if (hex != NULL && *hex != '\0' && scale == 0)
		return append_digits(word, 16, hex, strlen(hex));

	if (whole == 0 || fraction[places] != '\0' || places > scale)
		refuse_value(self, scale == 0 ? "Give a whole number: in JSON, or as a string of "
										"decimal digits, or of 0x and hex digits."
									  : psprintf("Give a decimal number with at most %d "
												 "places, in JSON or as a string.",
												 scale));
	fits =
		append_digits(word, 10, text, whole) && append_digits(word, 10, fraction, places);
	for (; fits && places < scale; places++)
		fits = abi_word_append_digit(word, 10, 0);
	return fits;
}

static char *
range_hint(const AbiType *type)
{
	const char *unit = type->scale > 0 ? psprintf(", divided by 10^%d", type->scale) : "";
	int bits = type->size * 8;

	if (type->kind == ABI_UINT)
		return psprintf("Give a number from 0 to 2^%d - 1%s.", bits, unit);
	return psprintf("Give a number from -2^%d to 2^%d - 1%s.", bits - 1, bits - 1, unit);
}

static void
encode_number(const Wanted *self, uint8 *word)
{
	const AbiType *type = self->field->type;
	bool minus = self->text[0] == '-';
	bool fits = read_magnitude(self, self->text + minus, word);
	bool negative = minus && !abi_is_filled(word, ABI_WORD, 0);

	if (negative)
		abi_word_negate(word);

	/* The word must read back with the sign that it was given. */
	if (!fits || negative != (type->kind == ABI_INT && abi_top_bit(word)) ||
		!abi_word_is_clean(type, word))
		refuse_value(self, range_hint(type));
}

static void
hash_string(const Wanted *self, uint8 *topic)
{
	const char *utf8;

	if (self->scalar->type != jbvString)
		refuse_value(self, "Give the text as a JSON string.");
	utf8 = pg_server_to_any(self->text, (int) strlen(self->text), PG_UTF8);
	keccak256(utf8, strlen(utf8), topic);
}

static void
hash_bytes(const Wanted *self, uint8 *topic)
{
	size_t length = Max(strlen(self->text), 2) / 2 - 1;
	char *bytes = palloc(length);

	if (!read_hex(self, length, bytes))
		refuse_value(self, "Give a string of 0x and an even number of hex digits.");
	keccak256(bytes, length, topic);
}

/* The scalar is one value from a filter. Raises an error if the field cannot have it. */
void
abi_encode_topic(const AbiField *field, const JsonbValue *scalar, uint8 topic[ABI_WORD])
{
	const AbiType *type = field->type;
	Wanted wanted = {.field = field, .scalar = scalar, .text = ""};

	if (scalar->type == jbvString)
		wanted.text = pnstrdup(scalar->val.string.val, scalar->val.string.len);
	else if (scalar->type == jbvNumeric)
		wanted.text = numeric_normalize(scalar->val.numeric);
	if (!field->indexed)
		refuse_value(&wanted,
					 "It is not indexed, and a node can match only those that are.");

	memset(topic, 0, ABI_WORD);
	switch (type->kind)
	{
		case ABI_UINT:
		case ABI_INT:
			encode_number(&wanted, topic);
			break;
		case ABI_BOOL:
			if (scalar->type != jbvBool)
				refuse_value(&wanted, "Give true or false, without quotes.");
			topic[ABI_WORD - 1] = scalar->val.boolean;
			break;
		case ABI_ADDRESS:
		case ABI_FIXED_BYTES:
		case ABI_FUNCTION:
			if (!read_hex(&wanted, type->size, topic + abi_value_offset(type)))
				refuse_value(&wanted, psprintf("Give a string of 0x and %d hex digits.",
											   2 * type->size));
			break;
		case ABI_BYTES:
			hash_bytes(&wanted, topic);
			break;
		case ABI_STRING:
			hash_string(&wanted, topic);
			break;
		case ABI_ARRAY:
		case ABI_TUPLE:
			if (!read_hex(&wanted, ABI_WORD, topic))
				refuse_value(&wanted, "Give its hash, as a log's topic has it: a string of "
									  "0x and 64 hex digits.");
			break;
	}
}
