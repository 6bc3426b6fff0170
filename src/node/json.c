/*
 * json.c
 *	  The values in a node's reply, in the server's memory and types.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/store.h"
#include "node/json.h"

#define MAX_STRING_BYTES 256
#define MAX_HEX_DIGITS 128

StaticAssertDecl(LARGEST_COUNT == MAX_HEIGHT, "json_count() reads heights");

static void *
allocate(size_t size)
{
	CHECK_FOR_INTERRUPTS();
	return palloc(size);
}

/* NULL if it is not JSON. The text ends in a NUL, and must last as long as its values. */
Json *
json_parse(const char *text, int length, bool keep_arrays, bool *too_many_values)
{
	return length > 0 && pg_verify_mbstr(PG_UTF8, text, length, true)
			   ? json_read(text, length, keep_arrays, allocate, too_many_values)
			   : NULL;
}

/* NULL unless it is a short string. */
char *
json_string(const Json *value)
{
	if (!json_is(value, JSON_KIND_STRING) ||
		value->token_end - value->token > MAX_STRING_BYTES)
		return NULL;
	return pnstrdup(value->token + 1, value->token_end - value->token - 2);
}

/* NULL unless it is a hex string, with or without 0x. So it is safe to send back. */
char *
json_hex(const Json *value)
{
	char *string = json_string(value);
	const char *digits = string ? after_0x(string) : "";
	size_t length = strspn(digits, HEX_DIGITS);

	return length > 0 && length <= MAX_HEX_DIGITS && digits[length] == '\0' ? string : NULL;
}

Numeric
numeric_from_hex(const char *hex)
{
	Datum sixteen = NumericGetDatum(int64_to_numeric(16));
	Datum total = NumericGetDatum(int64_to_numeric(0));

	for (const char *at = after_0x(hex); *at != '\0'; at++)
	{
		char digit[] = {*at, '\0'};

		total = DirectFunctionCall2(
			numeric_add, DirectFunctionCall2(numeric_mul, total, sixteen),
			NumericGetDatum(int64_to_numeric(strtol(digit, NULL, 16))));
	}
	return DatumGetNumeric(total);
}
