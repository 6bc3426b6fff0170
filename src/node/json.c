/*
 * json.c
 *	  The values in a node's reply.
 *
 * A reply is read into a tree of places in its text. PostgreSQL's parser looks at every
 *byte of a string, and that took a quarter of a backfill's time. Escapes are left as they
 *are, since no encoder uses one for the letters and digits that we read. An array inside
 *the outermost value is left empty unless it is asked for, as a block's transactions seldom
 *are.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/hash_key.h"
#include "base/store.h"
#include "node/json.h"

#define MAX_VALUES 2000000
#define MAX_DEPTH 2100 /* a trace of calls has two levels for each of 1,024 frames */
#define FIRST_VALUES 32
#define MOST_VALUES_AT_ONCE 2048
#define MAX_STRING_BYTES 256
#define MAX_HEX_DIGITS 128
#define MAX_EXACT_DOUBLE 9007199254740992.0

typedef struct Parser
{
	const char *at;
	const char *end; /* there is a NUL here, and none before */
	bool keeps_arrays;
	int count;
	Json *spare; /* values that are allocated and unused */
	int spares;
} Parser;

static bool read_value(Parser *self, Json *value, int depth, bool keeps);

static inline char
next_character(Parser *self)
{
	while (*self->at == ' ' || *self->at == '\n' || *self->at == '\r' || *self->at == '\t')
		self->at++;
	return *self->at;
}

static inline bool
take(Parser *self, char character)
{
	bool is_next = next_character(self) == character;

	self->at += is_next;
	return is_next;
}

/* It is at the opening quote. */
static inline bool
skip_string(Parser *self)
{
	const char *quote = self->at;

	while ((quote = memchr(quote + 1, '"', self->end - quote - 1)) != NULL)
	{
		const char *unescaped = quote;

		while (unescaped[-1] == '\\')
			unescaped--;
		self->at = quote + 1;
		if ((quote - unescaped) % 2 == 0)
			return true;
	}
	return false;
}

static bool
skip_word(Parser *self, const char *word)
{
	bool is_there = strncmp(self->at, word, strlen(word)) == 0;

	self->at += is_there ? strlen(word) : 0;
	return is_there;
}

static bool
skip_number(Parser *self)
{
	const char *start = self->at;

	self->at += strspn(start, "+-.0123456789eE");
	return self->at > start && IsValidJsonNumber(start, (int) (self->at - start));
}

/* NULL if there are too many. */
static inline Json *
new_value(Parser *self)
{
	if (unlikely(self->spares == 0))
	{
		CHECK_FOR_INTERRUPTS();
		self->spares = Min(self->count + FIRST_VALUES, MOST_VALUES_AT_ONCE);
		self->spare = palloc(self->spares * sizeof(Json));
	}
	self->spares--;
	return ++self->count <= MAX_VALUES ? self->spare++ : NULL;
}

static inline bool
read_name(Parser *self, Json *field)
{
	if (next_character(self) != '"')
		return false;
	field->name = self->at + 1;
	if (!skip_string(self))
		return false;
	field->name_length = (int) (self->at - field->name - 1);
	return take(self, ':');
}

/* The fields or elements up to the closing bracket. Those that are not kept are only
 * checked. */
static bool
read_members(Parser *self, Json *parent, char closing, int depth, bool keeps)
{
	Json **place = &parent->first;
	Json dropped;

	self->at++;
	if (depth >= MAX_DEPTH || stack_is_too_deep())
		return false;
	if (take(self, closing))
		return true;
	do
	{
		Json *member = keeps ? new_value(self) : &dropped;

		if (member == NULL)
			return false;
		*member = (Json){0};
		if ((closing == '}' && !read_name(self, member)) ||
			!read_value(self, member, depth + 1, keeps))
			return false;
		if (keeps)
		{
			*place = member;
			place = &member->next;
		}
	} while (take(self, ','));
	return take(self, closing);
}

static bool
read_token(Parser *self, Json *value, int depth, bool keeps)
{
	switch (*self->at)
	{
		case '"':
			value->type = JSON_TOKEN_STRING;
			return skip_string(self);
		case '{':
			value->type = JSON_TOKEN_OBJECT_START;
			return read_members(self, value, '}', depth, keeps);
		case '[':
			value->type = JSON_TOKEN_ARRAY_START;
			return read_members(self, value, ']', depth,
								keeps && (depth == 0 || self->keeps_arrays));
		case 't':
			value->type = JSON_TOKEN_TRUE;
			return skip_word(self, "true");
		case 'f':
			value->type = JSON_TOKEN_FALSE;
			return skip_word(self, "false");
		case 'n':
			value->type = JSON_TOKEN_NULL;
			return skip_word(self, "null");
		default:
			value->type = JSON_TOKEN_NUMBER;
			return skip_number(self);
	}
}

static bool
read_value(Parser *self, Json *value, int depth, bool keeps)
{
	bool is_valid;

	(void) next_character(self);
	value->token = self->at;
	is_valid = read_token(self, value, depth, keeps);
	value->token_end = self->at;
	return is_valid;
}

/* NULL if it is not JSON. The text ends in a NUL, and must last as long as its values. */
Json *
json_parse(const char *text, int length, bool keep_arrays, bool *too_many_values)
{
	Parser parser = {text, text + length, keep_arrays};
	Json *root = palloc0(sizeof(Json));

	if (length == 0 || !pg_verify_mbstr(PG_UTF8, text, length, true))
		return NULL;
	if (read_value(&parser, root, 0, true) && next_character(&parser) == '\0')
		return root;
	*too_many_values = parser.count > MAX_VALUES;
	return NULL;
}

bool
json_is(const Json *value, JsonTokenType type)
{
	return value != NULL && value->type == type;
}

static inline const Json *
find_field(const Json *object, const char *name)
{
	int length = (int) strlen(name);

	if (!json_is(object, JSON_TOKEN_OBJECT_START))
		return NULL;
	for (const Json *field = object->first; field != NULL; field = field->next)
		if (field->name_length == length && field->name[0] == name[0] &&
			memcmp(field->name, name, length) == 0)
			return field;
	return NULL;
}

/* NULL if it is absent or null. */
const Json *
json_field(const Json *object, const char *name)
{
	const Json *field = find_field(object, name);

	return json_is(field, JSON_TOKEN_NULL) ? NULL : field;
}

/* Even if it is null. */
bool
json_has_field(const Json *object, const char *name)
{
	return find_field(object, name) != NULL;
}

/* NULL unless it is an array with elements. */
const Json *
json_first(const Json *array)
{
	return json_is(array, JSON_TOKEN_ARRAY_START) ? array->first : NULL;
}

/* NULL unless it is a short string. */
char *
json_string(const Json *value)
{
	if (!json_is(value, JSON_TOKEN_STRING) ||
		value->token_end - value->token > MAX_STRING_BYTES)
		return NULL;
	return pnstrdup(value->token + 1, value->token_end - value->token - 2);
}

static const char *
hex_digits(const char *hex)
{
	return hex[0] == '0' && hex[1] == 'x' ? hex + 2 : hex;
}

/* NULL unless it is a hex string, with or without 0x. So it is safe to send back. */
char *
json_hex(const Json *value)
{
	char *string = json_string(value);
	const char *digits = string ? hex_digits(string) : "";
	size_t length = strspn(digits, HEX_DIGITS);

	return length > 0 && length <= MAX_HEX_DIGITS && digits[length] == '\0' ? string : NULL;
}

/* How many bytes a 0x string would hold, or -1. */
int
json_byte_count(const Json *value)
{
	int digits = json_is(value, JSON_TOKEN_STRING)
					 ? (int) (value->token_end - value->token) - 4
					 : -1;

	return digits >= 0 && digits % 2 == 0 &&
				   hex_digits(value->token + 1) != value->token + 1
			   ? digits / 2
			   : -1;
}

/* False unless it is a 0x string of that many bytes. */
bool
json_bytes(const Json *value, uint8 *bytes, int count)
{
	return json_byte_count(value) == count &&
		   bytes_from_hex(value->token + 3, count, bytes);
}

/*
 * A whole number from 0 to MAX_HEIGHT, as a JSON number or a 0x or decimal string, or -1.
 */
int64
json_count(const Json *value)
{
	uint64 count = PG_UINT64_MAX;

	if (json_is(value, JSON_TOKEN_STRING))
	{
		const char *digits = hex_digits(value->token + 1);
		bool is_hex = digits != value->token + 1;
		size_t length = strspn(digits, is_hex ? HEX_DIGITS : "0123456789");

		if (length > 0 && digits[length] == '"')
			count = strtoull(digits, NULL, is_hex ? 16 : 10);
	}
	else if (json_is(value, JSON_TOKEN_NUMBER))
	{
		double number = strtod(value->token, NULL);

		if (number >= 0 && number < MAX_EXACT_DOUBLE && number == (double) (uint64) number)
			count = (uint64) number;
	}
	return count <= (uint64) MAX_HEIGHT ? (int64) count : -1;
}

/* 0 unless it is a number that fits. */
int
json_int(const Json *value)
{
	double number = json_is(value, JSON_TOKEN_NUMBER) ? strtod(value->token, NULL) : 0;

	return number >= PG_INT32_MIN && number <= PG_INT32_MAX ? (int) number : 0;
}

Numeric
numeric_from_hex(const char *hex)
{
	Datum sixteen = NumericGetDatum(int64_to_numeric(16));
	Datum total = NumericGetDatum(int64_to_numeric(0));

	for (const char *at = hex_digits(hex); *at != '\0'; at++)
	{
		char digit[] = {*at, '\0'};

		total = DirectFunctionCall2(
			numeric_add, DirectFunctionCall2(numeric_mul, total, sixteen),
			NumericGetDatum(int64_to_numeric(strtol(digit, NULL, 16))));
	}
	return DatumGetNumeric(total);
}
