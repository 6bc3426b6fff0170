/*
 * json.c
 *	  The values in a node's reply.
 *
 * PostgreSQL's parser checks the text, and we keep a tree of places in it: making
 * a jsonb would take longer than the node took to write it. Escapes are left as
 * they are, since no encoder uses one for the letters and digits that we read. An
 * array inside the outermost value is left empty unless it is asked for: a block's
 * transactions would take most of the time.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/hash_key.h"
#include "base/store.h"
#include "node/json.h"

#define MAX_VALUES 2000000
#define MAX_STRING_BYTES 256
#define MAX_HEX_DIGITS 128
#define MAX_EXACT_DOUBLE 9007199254740992.0

typedef struct Builder
{
	JsonLexContext *lexer;
	Json **place;		   /* for the next value */
	const char *separator; /* the brace or comma before the next field */
	List *open;			   /* the values that we are inside */
	int dropping;		   /* how deep we are in an array that is left empty */
	bool keeps_arrays;
	int count;
} Builder;

/* The lexer is at the value's first token. */
static Json *
begin_value(Builder *self)
{
	const JsonLexContext *lexer = self->lexer;
	Json *value = palloc(sizeof(Json));

	/* Before PostgreSQL 16 an error is the only way to stop the parser. */
	if (++self->count > MAX_VALUES)
		elog(ERROR, "too many JSON values");
	*value = (Json){.type = lexer->token_type,
					.token = lexer->token_start,
					.token_end = lexer->token_terminator};
	*self->place = value;
	self->place = &value->first;
	self->separator = lexer->token_start;
	self->open = lappend(self->open, value);
	return value;
}

static JsonActionResult
on_element_end(void *builder, bool isnull)
{
	Builder *self = builder;

	CHECK_FOR_INTERRUPTS();
	if (self->dropping > 0)
		self->dropping--;
	else
	{
		self->place = &((Json *) llast(self->open))->next;
		self->separator = self->lexer->token_start;
		self->open = list_delete_last(self->open);
	}
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_field_end(void *builder, char *name, bool isnull)
{
	(void) on_element_end(builder, isnull);
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_element(void *builder, bool isnull)
{
	Builder *self = builder;

	if (self->lexer->lex_level > 1 && !self->keeps_arrays)
		self->dropping++;
	else
		begin_value(self);
	return JSON_ACTION_DONE;
}

/* The parser passes no name unless it resolves escapes, which doubles its time. */
static JsonActionResult
on_field(void *builder, char *no_name, bool isnull)
{
	Builder *self = builder;

	if (self->dropping > 0)
		self->dropping++;
	else
	{
		const char *name = strchr(self->separator, '"') + 1;
		Json *field = begin_value(self);

		field->name = name;
		field->name_length = (int) (strchr(name, '"') - name);
	}
	return JSON_ACTION_DONE;
}

/* An error, as for a text that nests too deeply, must not end the worker's step. */
static bool
run_parser(JsonLexContext *lexer, JsonSemAction *actions)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool valid = false;

	PG_TRY();
	{
		valid = pg_parse_json(lexer, actions) == JSON_SUCCESS;
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return valid;
}

/* NULL if it is not JSON. */
Json *
json_parse(const char *text, int length, bool keep_arrays, bool *too_many_values)
{
	Json *root = palloc0(sizeof(Json));
	Builder builder = {.place = &root->first, .keeps_arrays = keep_arrays};
	JsonSemAction actions = {
		&builder, .object_field_start = on_field, .object_field_end = on_field_end,
		.array_element_start = on_element, .array_element_end = on_element_end};
	char *copy;

	if (length == 0 || !pg_verify_mbstr(PG_UTF8, text, length, true))
		return NULL;
	copy = pnstrdup(text, length);
	builder.lexer = make_json_lexer(copy, length, PG_UTF8);
	builder.separator = copy += strspn(copy, " \t\r\n");
	root->type = *copy == '{'	? JSON_TOKEN_OBJECT_START
				 : *copy == '[' ? JSON_TOKEN_ARRAY_START
								: JSON_TOKEN_NULL;
	if (run_parser(builder.lexer, &actions))
		return root;
	*too_many_values = builder.count > MAX_VALUES;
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
		if (field->name_length == length && memcmp(field->name, name, length) == 0)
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
