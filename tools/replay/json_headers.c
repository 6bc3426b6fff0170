/*
 * json_headers.c
 *	  The fields of headers in a JSON Lines file, by the names of their keys.
 *
 * A line is a block, or a node's whole reply with the block as its "result". Nothing in an
 * array is looked at, so a transaction's hash is never taken for the block's.
 */
#include <string.h>

#include "json_headers.h"
#include "values.h"

#define REPLY_PREFIX "result."

static void
note_refusal(JsonHeaders *json, const JsonMember *member)
{
	size_t length =
		member->length < sizeof(json->refusal) ? member->length : sizeof(json->refusal);

	if (member->kind == JSON_STRING && strcmp(member->path, "error.message") == 0)
		(void) snprintf(json->refusal, sizeof(json->refusal), "%.*s", (int) length,
						member->text);
	else if (member->kind == JSON_NULL && strcmp(member->path, "result") == 0 &&
			 json->refusal[0] == '\0')
		(void) snprintf(json->refusal, sizeof(json->refusal), "its result is null");
}

/* In JSON a dot is a decimal point, and never stands between groups of digits. */
static bool
drop_zero_fraction(char *number)
{
	char *point = strchr(number, '.');

	if (point == NULL || is_rounded(number))
		return true;
	if (point[1 + strspn(point + 1, "0")] != '\0')
		return false;
	*point = '\0';
	return true;
}

static bool
keep_value(JsonHeaders *json, HeaderField field, const JsonMember *member)
{
	Source *source = json->source;
	char *value = json->values[field];

	if (member->kind == JSON_OTHER)
		return fail_value(source, field, NULL, "is neither a number nor a string");
	if (member->length >= JSON_VALUE_BYTES)
		return fail_value(source, field, NULL, "is longer than 4 kB");
	if (memchr(member->text, '\0', member->length) != NULL)
		return fail_value(source, field, NULL, "holds a NUL character");

	memcpy(value, member->text, member->length);
	value[member->length] = '\0';
	value = trim(value);
	if (member->kind == JSON_NUMBER && !drop_zero_fraction(value))
		return fail_value(source, field, value, "is not a whole number");
	source->cells[field] = value;
	source->has_field[field] = true;
	return true;
}

static bool
take_member(const JsonMember *member, void *context)
{
	JsonHeaders *json = context;
	Source *source = json->source;
	HeaderField field = field_of_column(source->choices, member->path);

	note_refusal(json, member);
	if (field == HEADER_FIELDS &&
		strncmp(member->path, REPLY_PREFIX, strlen(REPLY_PREFIX)) == 0)
		field = field_of_column(source->choices, member->path + strlen(REPLY_PREFIX));
	if (field == HEADER_FIELDS)
		return true;

	if (source->cells[field] != NULL)
		return fail_twice(source, field, json->keys[field], member->path);
	(void) snprintf(json->keys[field], JSON_PATH_BYTES, "%s", member->path);
	return keep_value(json, field, member);
}

void
json_headers_open(JsonHeaders *json, Source *source, TextFile *text)
{
	json->source = source;
	source->noun = "key";
	json_lines_open(&json->lines, source, text, take_member, json);
}

/* False at the end of the file, or with an error set. */
bool
json_headers_next(JsonHeaders *json)
{
	Source *source = json->source;

	memset(source->cells, 0, sizeof(source->cells));
	json->refusal[0] = '\0';
	if (!json_lines_next(&json->lines))
		return false;
	if (source->cells[FIELD_HASH] == NULL && json->refusal[0] != '\0')
		return fail(source, "the node gave no block: %s", json->refusal);

	for (int field = FIELD_HASH; field >= FIELD_CHAIN; field--)
		if (source->cells[field] == NULL && !source->choices->is_skipped[field])
			return fail_missing(source, field);
	return true;
}
