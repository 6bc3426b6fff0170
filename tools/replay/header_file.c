/*
 * header_file.c
 *	  Block headers from a CSV file, by the names of its columns.
 *
 * A spreadsheet rounds long numbers and rewrites dates. Where the value that was
 * meant is still there it is used, and where it is lost or in doubt that is an error.
 */
#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "header_file.h"

#define MAX_TITLE_LINES 20
#define NAME_BYTES 32

/* Each without case, spaces or punctuation. The first is ours. */
static const char *const column_names[HEADER_FIELDS][6] = {
	[FIELD_CHAIN] = {"chain"},
	[FIELD_HEIGHT] = {"height", "number", "blocknumber", "blockheight", "slot"},
	[FIELD_HASH] = {"hash", "blockhash"},
	[FIELD_PARENT] = {"parent_hash", "parenthash", "previousblockhash", "prevhash"},
	[FIELD_WORK] = {"work"},
	[FIELD_TIME] = {"time", "timestamp", "blocktime", "blocktimestamp"},
};

__attribute__((format(printf, 2, 3))) static bool
fail(HeaderFile *headers, const char *format, ...)
{
	int used = snprintf(headers->error, HEADER_ERROR_BYTES, "line %ld: ", headers->line);
	va_list args;

	va_start(args, format);
	(void) vsnprintf(headers->error + used, HEADER_ERROR_BYTES - used, format, args);
	va_end(args);
	return false;
}

/* HEADER_FIELDS if it is none of ours. */
static HeaderField
field_named(const char *title)
{
	char name[NAME_BYTES];
	size_t length = 0;

	for (; *title != '\0' && length < NAME_BYTES - 1; title++)
		if (isalnum((unsigned char) *title))
			name[length++] = (char) tolower((unsigned char) *title);
	name[length] = '\0';

	for (int field = 0; field < HEADER_FIELDS; field++)
		for (const char *const *known = column_names[field]; *known != NULL; known++)
			if (strcmp(*known, name) == 0)
				return field;
	return HEADER_FIELDS;
}

static int
count_known_titles(const Record *record)
{
	int count = 0;

	for (int i = 0; i < record->nfields; i++)
		count += field_named(record->fields[i]) != HEADER_FIELDS;
	return count;
}

static bool
map_columns(HeaderFile *headers)
{
	const Record *record = headers->record;

	records_keep_separator(&headers->reader);
	headers->ncolumns = record->nfields;
	for (int field = 0; field < HEADER_FIELDS; field++)
		headers->columns[field] = -1;
	for (int i = 0; i < record->nfields; i++)
	{
		HeaderField field = field_named(record->fields[i]);

		if (field == HEADER_FIELDS)
			continue;
		if (headers->columns[field] >= 0)
			return fail(headers, "columns \"%s\" and \"%s\" could both be %s; rename one",
						record->fields[headers->columns[field]], record->fields[i],
						column_names[field][0]);
		headers->columns[field] = i;
	}
	for (int field = FIELD_HEIGHT; field <= FIELD_PARENT; field++)
		if (headers->columns[field] < 0)
			return fail(headers, "there is no column \"%s\"", column_names[field][0]);
	return true;
}

/* False at the end of the file, or with "error" set. */
static bool
next_record(HeaderFile *headers)
{
	headers->record = records_next(&headers->reader);
	headers->line = headers->record ? headers->record->line : headers->reader.error_line;
	if (headers->reader.error != NULL)
		return fail(headers, "%s", headers->reader.error);
	return headers->record != NULL;
}

/* Find the line that names the columns. Titles may stand above it. */
bool
header_file_open(HeaderFile *headers, FILE *file)
{
	headers->error[0] = '\0';
	headers->line = 1;
	records_open(&headers->reader, &headers->text);
	if (!text_open(&headers->text, file))
		return fail(headers, "the file could not be read");
	while (next_record(headers) && headers->line <= MAX_TITLE_LINES)
		if (count_known_titles(headers->record) >= 2)
			return map_columns(headers);
	if (headers->error[0] != '\0')
		return false;
	headers->line = 1;
	return fail(headers, "no line names the columns height, hash and parent_hash");
}

static bool
read_number(HeaderFile *headers, HeaderField field)
{
	const char *value = headers->values[field];

	headers->values[field] = headers->numbers[field];
	return number_as_sql(value, headers->numbers[field]);
}

static bool
read_time(HeaderFile *headers)
{
	const char *value = headers->values[FIELD_TIME];

	headers->values[FIELD_TIME] = time_as_sql(value, headers->numbers[FIELD_TIME]);
	return headers->values[FIELD_TIME] != NULL ||
		   fail(headers, "time \"%.40s\" is neither Unix time nor like 2023-02-21 09:09:03",
				value);
}

/* Undo the two ways of telling a spreadsheet that a cell is text. */
static char *
without_text_mark(char *value)
{
	size_t length = strlen(value);

	if (length >= 3 && strncmp(value, "=\"", 2) == 0 && value[length - 1] == '"')
	{
		value[length - 1] = '\0';
		return value + 2;
	}
	return value + (*value == '\'');
}

static bool
read_value(HeaderFile *headers, HeaderField field)
{
	const char *name = column_names[field][0];
	int column = headers->columns[field];
	char *value = column >= 0 && column < headers->record->nfields
					  ? headers->record->fields[column]
					  : "";

	if (field != FIELD_CHAIN && *value != '\0')
		value = without_text_mark(value);
	headers->values[field] =
		(field == FIELD_CHAIN ? *value == '\0' : means_nothing(value)) ? NULL : value;

	if (headers->values[field] == NULL)
		return column < 0 || field > FIELD_HASH || fail(headers, "%s is empty", name);
	if (field == FIELD_CHAIN)
		return true;
	if (is_rounded(value))
		return fail(headers,
					"%s \"%.40s\" was rounded by a spreadsheet; save that column as text",
					name, value);
	if (field == FIELD_TIME)
		return read_time(headers);
	if (field == FIELD_HASH || field == FIELD_PARENT || read_number(headers, field))
		return true;
	return fail(headers, "%s \"%.40s\" is not a plain whole number", name, value);
}

static bool
check_field_count(HeaderFile *headers)
{
	const Record *record = headers->record;
	int count = record->nfields;

	while (count > headers->ncolumns && *record->fields[count - 1] == '\0')
		count--;

	/* Trailing empty fields may be left out, but a line cut short must not pass. */
	if (count > headers->ncolumns || count <= headers->columns[FIELD_PARENT] ||
		count <= headers->columns[FIELD_WORK])
		return fail(headers, "it has %d field%s, and there are %d columns", count,
					count == 1 ? "" : "s", headers->ncolumns);
	return true;
}

/* False at the end of the file, or with "error" set. */
bool
header_file_next(HeaderFile *headers)
{
	const Record *record;

	/* Files that were joined repeat their first line. */
	do
	{
		if (!next_record(headers))
			return false;
		record = headers->record;
	} while (record->fields[0][0] == '#' ||
			 (headers->columns[FIELD_HASH] < record->nfields &&
			  field_named(record->fields[headers->columns[FIELD_HASH]]) == FIELD_HASH));

	if (!check_field_count(headers))
		return false;
	for (int field = 0; field < HEADER_FIELDS; field++)
		if (!read_value(headers, field))
			return false;
	return true;
}

void
header_file_close(HeaderFile *headers)
{
	records_close(&headers->reader);
	text_close(&headers->text);
}
