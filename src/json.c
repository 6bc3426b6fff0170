/*
 * json.c
 *	  The values in a node's reply.
 *
 * PostgreSQL's parser reads the text, into a plain tree: making a jsonb of it
 * would take longer than the node took to write it. An array inside the outermost
 * value is left empty, since those hold a block's transactions and the like.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "json.h"
#include "store.h"

#define MAX_HEX_DIGITS 128
#define MAX_EXACT_DOUBLE 9007199254740992.0

typedef struct Builder
{
	Json **place; /* for the next value */
	char *name;	  /* of the next value */
	List *open;	  /* the objects and arrays that it is in */
	int dropping; /* how deep we are in an array that is left empty */
} Builder;

static Json *
add_value(Builder *self, JsonTokenType type, char *text)
{
	Json *value = palloc(sizeof(Json));

	*value = (Json){type, self->name, text};
	*self->place = value;
	self->place = &value->next;
	self->name = NULL;
	return value;
}

static void
begin_container(Builder *self, JsonTokenType type)
{
	CHECK_FOR_INTERRUPTS();
	if (self->dropping > 0)
		self->dropping++;
	else if (type == JSON_TOKEN_ARRAY_START && self->open != NIL)
	{
		add_value(self, type, NULL);
		self->dropping = 1;
	}
	else
	{
		self->open = lappend(self->open, add_value(self, type, NULL));
		self->place = &((Json *) llast(self->open))->first;
	}
}

static JsonActionResult
on_object(void *builder)
{
	begin_container(builder, JSON_TOKEN_OBJECT_START);
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_array(void *builder)
{
	begin_container(builder, JSON_TOKEN_ARRAY_START);
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_end(void *builder)
{
	Builder *self = builder;

	if (self->dropping > 0)
		self->dropping--;
	else
	{
		self->place = &((Json *) llast(self->open))->next;
		self->open = list_delete_last(self->open);
	}
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_field(void *builder, char *name, bool isnull)
{
	Builder *self = builder;

	if (self->dropping == 0)
		self->name = name;
	return JSON_ACTION_DONE;
}

static JsonActionResult
on_scalar(void *builder, char *text, JsonTokenType type)
{
	Builder *self = builder;

	CHECK_FOR_INTERRUPTS();
	if (self->dropping == 0)
		add_value(self, type, text);
	else
		pfree(text);
	return JSON_ACTION_DONE;
}

/* NULL if it is not JSON. The parser's own error would quote the text. */
Json *
json_parse(char *text, int length)
{
	MemoryContext caller = CurrentMemoryContext;
	Json *root = NULL;
	Builder builder = {&root};
	JsonSemAction actions = {&builder, on_object,		   on_end, on_array, on_end,
							 on_field, .scalar = on_scalar};
	volatile bool valid = false;

	if (length == 0 || !pg_verifymbstr(text, length, true))
		return NULL;
	PG_TRY();
	{
		valid = pg_parse_json(make_json_lexer(text, length, GetDatabaseEncoding()),
							  &actions) == JSON_SUCCESS;
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return valid ? root : NULL;
}

bool
json_is(const Json *value, JsonTokenType type)
{
	return value != NULL && value->type == type;
}

/* NULL if it is absent or null. */
const Json *
json_field(const Json *object, const char *name)
{
	if (!json_is(object, JSON_TOKEN_OBJECT_START))
		return NULL;
	for (const Json *field = object->first; field != NULL; field = field->next)
		if (field->name[0] == name[0] && strcmp(field->name, name) == 0)
			return field->type == JSON_TOKEN_NULL ? NULL : field;
	return NULL;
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
	const char *digits;
	size_t length;

	if (!json_is(value, JSON_TOKEN_STRING))
		return NULL;
	digits = hex_digits(value->text);
	length = strspn(digits, "0123456789abcdefABCDEF");
	return length > 0 && length <= MAX_HEX_DIGITS && digits[length] == '\0' ? value->text
																			: NULL;
}

/* A whole number from 0 to MAX_HEIGHT, as a JSON number or 0x string. Otherwise -1. */
int64
json_count(const Json *value)
{
	char *hex = json_hex(value);
	uint64 count = PG_UINT64_MAX;

	if (hex != NULL && hex_digits(hex) != hex)
		count = strtoull(hex, NULL, 16);
	else if (json_is(value, JSON_TOKEN_NUMBER))
	{
		double number = strtod(value->text, NULL);

		if (number >= 0 && number < MAX_EXACT_DOUBLE && number == (double) (uint64) number)
			count = (uint64) number;
	}
	return count <= (uint64) MAX_HEIGHT ? (int64) count : -1;
}

/* 0 unless it is a number that fits. */
int
json_int(const Json *value)
{
	double number = json_is(value, JSON_TOKEN_NUMBER) ? strtod(value->text, NULL) : 0;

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
