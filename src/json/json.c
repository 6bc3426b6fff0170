/*
 * json.c
 *	  A tree of places in a JSON text. Needs nothing from the server.
 *
 * PostgreSQL's parser looks at every byte of a string, which would take a quarter of a
 * backfill's time. Escapes are left as they are, since no encoder uses one for the letters
 * and digits that we read. An array inside the outermost value is left empty unless it is
 * asked for.
 */
#include <stdlib.h>
#include <string.h>

#include "base/hash_key.h"
#include "json/json.h"

#define MAX_VALUES 2000000
#define MAX_DEPTH 2100 /* a trace of calls has two levels for each of 1,024 frames */
#define FIRST_VALUES 32
#define MOST_VALUES_AT_ONCE 2048
#define MAX_EXACT_DOUBLE 9007199254740992.0

typedef struct Parser
{
	const char *at;
	const char *end; /* there is a NUL here */
	bool keeps_arrays;
	JsonAllocator allocate;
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
	char *end;

	self->at += strspn(start, "+-.0123456789eE");
	(void) strtod(start, &end);
	return self->at > start && self->at == end;
}

/* NULL if there are too many. */
static inline Json *
new_value(Parser *self)
{
	if (self->spares == 0)
	{
		self->spares = self->count < MOST_VALUES_AT_ONCE ? self->count + FIRST_VALUES
														 : MOST_VALUES_AT_ONCE;
		self->spare = self->allocate(self->spares * sizeof(Json));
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

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it */

/* Up to the closing bracket. Those that are not kept are only checked. */
static bool
read_members(Parser *self, Json *parent, char closing, int depth, bool keeps)
{
	Json **place = &parent->first;
	Json dropped;

	self->at++;
	if (depth >= MAX_DEPTH)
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
			value->type = JSON_KIND_STRING;
			return skip_string(self);
		case '{':
			value->type = JSON_KIND_OBJECT;
			return read_members(self, value, '}', depth, keeps);
		case '[':
			value->type = JSON_KIND_ARRAY;
			return read_members(self, value, ']', depth,
								keeps && (depth == 0 || self->keeps_arrays));
		case 't':
			value->type = JSON_KIND_TRUE;
			return skip_word(self, "true");
		case 'f':
			value->type = JSON_KIND_FALSE;
			return skip_word(self, "false");
		case 'n':
			value->type = JSON_KIND_NULL;
			return skip_word(self, "null");
		default:
			value->type = JSON_KIND_NUMBER;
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

/* NOLINTEND(misc-no-recursion) */

/* NULL if it is not JSON. The text ends in a NUL, and must last as long as its values. */
Json *
json_read(const char *text, int length, bool keep_arrays, JsonAllocator allocate,
		  bool *too_many_values)
{
	Parser parser = {text, text + length, keep_arrays, allocate};
	Json *root = memset(allocate(sizeof(Json)), 0, sizeof(Json));

	if (read_value(&parser, root, 0, true) && next_character(&parser) == '\0' &&
		parser.at == parser.end)
		return root;
	*too_many_values = parser.count > MAX_VALUES;
	return NULL;
}

bool
json_is(const Json *value, JsonKind type)
{
	return value != NULL && value->type == type;
}

static inline const Json *
find_field(const Json *object, const char *name)
{
	int length = (int) strlen(name);

	if (!json_is(object, JSON_KIND_OBJECT))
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

	return json_is(field, JSON_KIND_NULL) ? NULL : field;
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
	return json_is(array, JSON_KIND_ARRAY) ? array->first : NULL;
}

const char *
after_0x(const char *hex)
{
	return hex[0] == '0' && hex[1] == 'x' ? hex + 2 : hex;
}

/* How many bytes a 0x string would hold, or -1. */
int
json_byte_count(const Json *value)
{
	int digits =
		json_is(value, JSON_KIND_STRING) ? (int) (value->token_end - value->token) - 4 : -1;

	return digits >= 0 && digits % 2 == 0 && after_0x(value->token + 1) != value->token + 1
			   ? digits / 2
			   : -1;
}

/* False unless it is a 0x string of that many bytes. */
bool
json_bytes(const Json *value, uint8_t *bytes, int count)
{
	return json_byte_count(value) == count &&
		   bytes_from_hex(value->token + 3, count, bytes);
}

/* A whole number up to LARGEST_COUNT: a JSON number, or a 0x or decimal string. Or -1. */
int64_t
json_count(const Json *value)
{
	uint64_t count = UINT64_MAX;

	if (json_is(value, JSON_KIND_STRING))
	{
		const char *digits = after_0x(value->token + 1);
		bool is_hex = digits != value->token + 1;
		size_t length = strspn(digits, is_hex ? HEX_DIGITS : "0123456789");

		if (length > 0 && digits[length] == '"')
			count = strtoull(digits, NULL, is_hex ? 16 : 10);
	}
	else if (json_is(value, JSON_KIND_NUMBER))
	{
		double number = strtod(value->token, NULL);

		if (number >= 0 && number < MAX_EXACT_DOUBLE &&
			number == (double) (uint64_t) number)
			count = (uint64_t) number;
	}
	return count <= (uint64_t) LARGEST_COUNT ? (int64_t) count : -1;
}

/* 0 unless it is a number that fits. */
int
json_int(const Json *value)
{
	double number = json_is(value, JSON_KIND_NUMBER) ? strtod(value->token, NULL) : 0;

	return number >= INT32_MIN && number <= INT32_MAX ? (int) number : 0;
}
