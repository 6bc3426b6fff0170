/*
 * columns.c
 *	  Which column or key of a file holds which field of a header.
 */
#include <ctype.h>
#include <string.h>

#include "columns.h"

#define NAME_BYTES 32

/*
 * The first is ours, and the rest are without case, spaces or punctuation. A new one would
 * refuse every file that has it beside an old one.
 */
static const char *const usual_names[HEADER_FIELDS][6] = {
	[FIELD_CHAIN] = {"chain"},
	[FIELD_HEIGHT] = {"height", "number", "blocknumber", "blockheight", "slot"},
	[FIELD_HASH] = {"hash", "blockhash"},
	[FIELD_PARENT] = {"parent_hash", "parenthash", "previousblockhash", "prevhash"},
	[FIELD_WORK] = {"work"},
	[FIELD_TIME] = {"time", "timestamp", "blocktime", "blocktimestamp"},
};

const char *
field_name(HeaderField field)
{
	return usual_names[field][0];
}

/* By the usual names alone. HEADER_FIELDS if it is none of them. */
HeaderField
field_named(const char *title)
{
	char name[NAME_BYTES];
	size_t length = 0;

	for (; *title != '\0' && length < NAME_BYTES - 1; title++)
		if (isalnum((unsigned char) *title))
			name[length++] = (char) tolower((unsigned char) *title);
	name[length] = '\0';

	for (int field = 0; field < HEADER_FIELDS; field++)
		for (const char *const *known = usual_names[field]; *known != NULL; known++)
			if (strcmp(*known, name) == 0)
				return field;
	return HEADER_FIELDS;
}

/* HEADER_FIELDS if it is not to be read. */
HeaderField
field_of_column(const ColumnChoices *choices, const char *title)
{
	HeaderField usual = field_named(title);

	/* Punctuation counts here, so that id can be told from _id. */
	for (int field = 0; field < HEADER_FIELDS; field++)
		if (choices->names[field] != NULL && !choices->is_skipped[field] &&
			strcasecmp(choices->names[field], title) == 0)
			return field;

	if (usual == HEADER_FIELDS || choices->names[usual] != NULL ||
		choices->is_skipped[usual])
		return HEADER_FIELDS;
	return usual;
}
