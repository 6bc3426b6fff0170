/*
 * header_file.c
 *	  Block headers from a file of CSV or JSON Lines.
 *
 * The content tells the format, since standard input has no name.
 */
#include <string.h>

#include "header_file.h"

/* CSV can start with a bracket too: in a title, or as [height],[hash]. */
static bool
is_start_of_csv(HeaderFile *headers, const char *start)
{
	FILE *file = fmemopen((void *) start, strlen(start), "rb");
	Source trial = {.choices = headers->source.choices};
	TextFile text;
	bool is_csv;

	if (file == NULL)
		return false;
	is_csv = text_open(&text, file) && csv_headers_open(&headers->csv, &trial, &text);
	csv_headers_close(&headers->csv);
	text_close(&text);
	(void) fclose(file);
	return is_csv;
}

static bool
is_json(HeaderFile *headers)
{
	const char *start = text_peek(&headers->text);
	char first = start[strspn(start, " \t\r\n")];

	return (first == '{' || first == '[') && !is_start_of_csv(headers, start);
}

/* A column that was asked for by name must not go unread in silence. */
static bool
check_chosen_columns(Source *source)
{
	const ColumnChoices *choices = source->choices;

	for (int field = 0; field < HEADER_FIELDS; field++)
		if (!source->has_field[field] && !choices->is_skipped[field] &&
			(choices->names[field] != NULL || field == FIELD_CHAIN))
			return fail_missing(source, field);
	return true;
}

bool
header_file_open(HeaderFile *headers, FILE *file, const ColumnChoices *choices)
{
	Source *source = &headers->source;

	*source = (Source){.choices = choices, .line = 1};
	if (!text_open(&headers->text, file))
		return fail(source, "the file could not be read");

	headers->is_json = is_json(headers);
	if (!headers->is_json)
		return csv_headers_open(&headers->csv, source, &headers->text) &&
			   check_chosen_columns(source);
	json_headers_open(&headers->json, source, &headers->text);
	return true;
}

static bool
read_value(HeaderFile *headers, HeaderField field)
{
	Source *source = &headers->source;
	const char *cell = source->cells[field];
	const char **value = &headers->values[field];

	*value = NULL;
	if (cell == NULL)
		return true;
	if (field == FIELD_CHAIN ? *cell == '\0' : means_nothing(cell))
		return is_optional(field) || fail_value(source, field, NULL, "is empty");
	if (field != FIELD_CHAIN && is_rounded(cell))
		return fail_value(source, field, cell,
						  headers->is_json
							  ? "was rounded; write that key as a string"
							  : "was rounded by a spreadsheet; save that column as text");

	if (field == FIELD_TIME)
	{
		*value = time_as_sql(cell, headers->numbers[field]);
		return *value != NULL ||
			   fail_value(source, field, cell,
						  "is neither Unix time nor like 2023-02-21 09:09:03");
	}
	if (field == FIELD_HEIGHT || field == FIELD_WORK)
	{
		*value = headers->numbers[field];
		return number_as_sql(cell, headers->numbers[field]) ||
			   fail_value(source, field, cell, "is not a plain whole number");
	}
	*value = cell;
	return true;
}

/* False at the end of the file, or with an error set. */
bool
header_file_next(HeaderFile *headers)
{
	Source *source = &headers->source;

	if (!(headers->is_json ? json_headers_next(&headers->json)
						   : csv_headers_next(&headers->csv)))
	{
		/* Any one object may lack a key, as a node's genesis block lacks its parent. */
		if (headers->is_json && source->error[0] == '\0')
			(void) check_chosen_columns(source);
		return false;
	}
	for (int field = 0; field < HEADER_FIELDS; field++)
		if (!read_value(headers, field))
			return false;
	return true;
}

void
header_file_close(HeaderFile *headers)
{
	csv_headers_close(&headers->csv);
	text_close(&headers->text);
}
