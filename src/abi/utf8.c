/*
 * utf8.c
 *	  A log's string as text in the database's encoding, if it can be one.
 *
 * pg_any_to_server() raises an error where we need an answer, and looks its
 * conversion up for each string. So we call the conversion functions ourselves.
 */
#include "postgres.h"

#include "catalog/pg_conversion.h"
#include "catalog/pg_namespace.h"
#include "fmgr.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "abi/utf8.h"

/* A database's encoding never changes, so these last as long as the process. */
static FmgrInfo to_server;
static FmgrInfo from_server;

/* Returns NULL unless the whole string converts. */
static char *
convert(FmgrInfo *function, int from, int to, const char *string, int length)
{
	char *result;
	Datum converted;

	if (!OidIsValid(function->fn_oid))
	{
		Oid conversion = FindDefaultConversion(PG_CATALOG_NAMESPACE, from, to);

		if (!OidIsValid(conversion))
			return NULL;
		fmgr_info_cxt(conversion, function, TopMemoryContext);
	}

	result = palloc((Size) length * MAX_CONVERSION_GROWTH + 1);
	converted = FunctionCall6(function, Int32GetDatum(from), Int32GetDatum(to),
							  CStringGetDatum(string), CStringGetDatum(result),
							  Int32GetDatum(length), BoolGetDatum(true) /* no error */);
	if (DatumGetInt32(converted) == length)
		return result;
	pfree(result);
	return NULL;
}

/* Some encodings have one code for two characters, which would alter one of them. */
static bool
converts_back(const char *converted, const char *original, int length)
{
	char *back = convert(&from_server, GetDatabaseEncoding(), PG_UTF8, converted,
						 (int) strlen(converted));
	bool same;

	if (back == NULL)
		return false;
	same = strlen(back) == length && memcmp(back, original, length) == 0;
	pfree(back);
	return same;
}

static bool
is_ascii(const char *string, int length)
{
	for (int i = 0; i < length; i++)
	{
		if (IS_HIGHBIT_SET(string[i]))
			return false;
	}
	return true;
}

/* Returns NULL for a NUL, bad UTF-8, or a character that the database cannot hold. */
text *
abi_text_from_utf8(const char *string, int length)
{
	int encoding = GetDatabaseEncoding();
	text *result = NULL;
	char *converted;

	if (pg_encoding_verifymbstr(PG_UTF8, string, length) != length)
		return NULL;
	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII || is_ascii(string, length))
		return cstring_to_text_with_len(string, length);

	converted = convert(&to_server, PG_UTF8, encoding, string, length);
	if (converted == NULL)
		return NULL;
	if (converts_back(converted, string, length))
		result = cstring_to_text(converted);
	pfree(converted);
	return result;
}
