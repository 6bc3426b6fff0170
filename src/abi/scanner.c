/*
 * scanner.c
 *	  The tokens of a Solidity declaration, and errors that point at one.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "abi/scanner.h"

#define EXCERPT_BYTES 80

/* What a copy from a web page or a file brings along unseen, in UTF-8. */
static const char *const odd_spaces[] = {
	"\xC2\xA0",		/* no-break space */
	"\xE2\x80\x87", /* figure space */
	"\xE2\x80\x8B", /* zero-width space */
	"\xE2\x80\xAF", /* narrow no-break space */
	"\xEF\xBB\xBF", /* byte order mark */
};

/* A database that names no encoding most likely holds UTF-8. */
static int
text_encoding(void)
{
	return GetDatabaseEncoding() == PG_SQL_ASCII ? PG_UTF8 : GetDatabaseEncoding();
}

static bool
is_odd_space(const char *character, int length)
{
	if (!IS_HIGHBIT_SET(*character))
		return false;
	if (text_encoding() != PG_UTF8)
		character = pg_server_to_any(character, length, PG_UTF8);
	for (int i = 0; i < lengthof(odd_spaces); i++)
	{
		if (strncmp(character, odd_spaces[i], strlen(odd_spaces[i])) == 0)
			return true;
	}
	return false;
}

/* One space for each odd one, so that positions stay as the user counts them. */
char *
abi_plain_spaces(const char *text)
{
	StringInfoData out;

	initStringInfo(&out);
	while (*text != '\0')
	{
		int length = pg_encoding_mblen_bounded(text_encoding(), text);

		if (is_odd_space(text, length))
			appendStringInfoChar(&out, ' ');
		else
			appendBinaryStringInfo(&out, text, length);
		text += length;
	}
	return out.data;
}

/* As much of a text as a message should quote. */
char *
abi_excerpt(const char *text, size_t length)
{
	if (length <= EXCERPT_BYTES)
		return pnstrdup(text, length);
	length = pg_encoding_mbcliplen(text_encoding(), text, (int) length, EXCERPT_BYTES);
	return psprintf("%s...", pnstrdup(text, length));
}

static int
position_of(const char *text, const char *place)
{
	return pg_mbstrlen_with_len(text, (int) (place - text)) + 1;
}

/* For use within ereport. */
int
abi_errdetail_place(const char *text, const char *place)
{
	if (*place == '\0')
		return errdetail("At character %d, the text ends.", position_of(text, place));
	return errdetail("At character %d, the text is \"%s\".", position_of(text, place),
					 abi_excerpt(place, strcspn(place, "\r\n")));
}

/* The text goes out as an internal query, under which psql draws a caret. */
void
abi_refuse(const AbiScanner *place, int sqlstate, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(sqlstate),
					errmsg("invalid %s declaration: %s",
						   place->is_function ? "function" : "event", problem),
					abi_errdetail_place(place->text, place->token), errhint("%s", hint),
					internalerrquery(place->text),
					internalerrposition(position_of(place->text, place->token))));
}

static void
skip_spaces_and_comments(AbiScanner *self)
{
	for (;;)
	{
		self->token += strspn(self->token, " \t\r\n\f\v");
		if (strncmp(self->token, "//", 2) == 0)
			self->token += strcspn(self->token, "\r\n");
		else if (strncmp(self->token, "/*", 2) == 0)
		{
			const char *end = strstr(self->token + 2, "*/");

			if (end == NULL)
				abi_refuse(self, ERRCODE_SYNTAX_ERROR, "a comment does not end",
						   "End it with */.");
			self->token = end + 2;
		}
		else
			return;
	}
}

void
abi_advance(AbiScanner *self)
{
	self->token += self->length;
	skip_spaces_and_comments(self);
	self->length = (int) strspn(self->token, ABI_WORD_CHARACTERS);
	if (self->length == 0 && *self->token != '\0')
		self->length = 1;
}

/* Starts at the first token. */
AbiScanner
abi_scan(const char *text)
{
	AbiScanner scanner = {.text = text, .token = text};

	abi_advance(&scanner);
	return scanner;
}

bool
abi_token_is(const AbiScanner *self, const char *token)
{
	return self->length == strlen(token) && memcmp(self->token, token, self->length) == 0;
}

bool
abi_token_is_name(const AbiScanner *self)
{
	return self->length > 0 && strchr(ABI_WORD_CHARACTERS, *self->token) != NULL &&
		   strchr(ABI_DIGITS, *self->token) == NULL;
}

/* Move past the token if it is this one. */
bool
abi_accept(AbiScanner *self, const char *token)
{
	if (!abi_token_is(self, token))
		return false;
	abi_advance(self);
	return true;
}
