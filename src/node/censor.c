/*
 * censor.c
 *	  A node's own words, without the secrets that they may quote.
 *
 * A message and the secrets are both read as words: runs of letters and digits. A node may
 * quote a key whole, in part or inside a longer word, and may know of keys that we do not.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/formatting.h"

#include "node/censor.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define MOST_READ 2000
#define MOST_SHOWN 200

/* Shorter words meet parts of a secret by chance, and no language has longer ones. */
#define SHORTEST_PART 6
#define LONGEST_WORD 19

static bool
is_secret(const char *word, const char *secrets)
{
	size_t length = strlen(word);

	if (length > LONGEST_WORD || (length >= SHORTEST_PART && strstr(secrets, word) != NULL))
		return true;
	while (*(secrets += strcspn(secrets, WORD_CHARACTERS)) != '\0')
	{
		char *secret = pnstrdup(secrets, strspn(secrets, WORD_CHARACTERS));

		if (strlen(secret) >= SHORTEST_PART ? strstr(word, secret) != NULL
											: length > 1 && strcmp(word, secret) == 0)
			return true;
		secrets += strlen(secret);
	}
	return false;
}

/* Printable ASCII, which every database encoding has. */
static char *
plain_text(const Json *string)
{
	const char *end = Min(string->token_end - 1, string->token + MOST_READ);
	StringInfoData text;

	initStringInfo(&text);
	for (const char *at = string->token + 1; at < end; at++)
	{
		char character = IS_HIGHBIT_SET(*at) ? '?' : *at;

		if (character == '\\')
			character = (char) (strchr("\"/\\", *++at) ? *at : ' ');
		if (at[-1] == '\\' && *at == 'u' && character == ' ')
			at += strlen("0000");
		appendStringInfoChar(&text, character);
	}
	return text.data;
}

/* NULL unless the message is a string with something in it. */
char *
censored(const Json *message, const char *secrets)
{
	const char *text = json_is(message, JSON_KIND_STRING) ? plain_text(message) : "";
	StringInfoData shown;

	initStringInfo(&shown);
	secrets = asc_tolower(secrets, strlen(secrets));
	while (*text != '\0' && shown.len < MOST_SHOWN)
	{
		size_t length = strspn(text, WORD_CHARACTERS);
		bool is_url = length > 0 && strncmp(text + length, "://", strlen("://")) == 0;

		length = is_url ? strcspn(text, " ") : Max(length, 1);
		if (is_url || is_secret(asc_tolower(text, length), secrets))
			appendStringInfoString(&shown, "***");
		else
			appendBinaryStringInfo(&shown, text, (int) length);
		text += length;
	}
	return shown.len > 0 ? shown.data : NULL;
}
