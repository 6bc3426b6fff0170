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
#include <time.h>

#include "header_file.h"

#define MAX_TITLE_LINES 20
#define DIGITS "0123456789"
#define NAME_BYTES 32
#define SECONDS_DIGITS 10
#define MILLISECONDS_DIGITS 13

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
	records_open(&headers->reader, file);
	while (next_record(headers) && headers->line <= MAX_TITLE_LINES)
		if (count_known_titles(headers->record) >= 2)
			return map_columns(headers);
	if (headers->error[0] != '\0')
		return false;
	headers->line = 1;
	return fail(headers, "no line names the columns height, hash and parent_hash");
}

static bool
means_nothing(const char *value)
{
	static const char *const spellings[] = {"",	   "null", "none", "nan",
											"n/a", "na",   "\\n",  "-"};

	for (size_t i = 0; i < sizeof(spellings) / sizeof(*spellings); i++)
		if (strcasecmp(value, spellings[i]) == 0)
			return true;
	return false;
}

/* As in 2.12183E+20, which is all that a spreadsheet keeps of a long number. */
static bool
is_rounded(const char *value)
{
	size_t mantissa = strspn(value, DIGITS ".,");
	const char *exponent = value + mantissa;

	return mantissa > 0 && toupper((unsigned char) exponent[0]) == 'E' &&
		   exponent[1] == '+';
}

/* The length of the mark between groups of digits that starts here, or 0. */
static size_t
group_mark(const char *at)
{
	static const char *const marks[] = {
		",", ".", " ", "'", "_", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"};

	for (size_t i = 0; i < sizeof(marks) / sizeof(*marks); i++)
	{
		size_t length = strlen(marks[i]);

		if (strncmp(at, marks[i], length) == 0 && strspn(at + length, DIGITS) == 3)
			return length;
	}
	return 0;
}

/* Copy the digits of a whole number, which may be grouped in threes or end in .0. */
static bool
whole_number(const char *value, char *digits)
{
	size_t length = 0;

	/* 5.000 is five to some and five thousand to others. */
	size_t leading = strspn(value, DIGITS);

	if (leading == 0 || (leading <= 3 && strcmp(value + leading, ".000") == 0))
		return false;
	while (length < NUMBER_BYTES - 1)
	{
		if (isdigit((unsigned char) *value))
			digits[length++] = *value++;
		else if (leading <= 3 && group_mark(value) > 0)
			value += group_mark(value);
		else
			break;
	}
	digits[length] = '\0';
	if (*value == '.' || *value == ',')
		value += 1 + strspn(value + 1, "0");
	return *value == '\0';
}

static bool
read_number(HeaderFile *headers, HeaderField field)
{
	const char *value = headers->values[field];
	char *digits = headers->numbers[field];
	size_t hex_digits =
		strncmp(value, "0x", 2) ? 0 : strspn(value + 2, DIGITS "abcdefABCDEF");

	if (hex_digits > 0 && hex_digits <= 16 && value[2 + hex_digits] == '\0')
		(void) snprintf(digits, NUMBER_BYTES, "%llu", strtoull(value, NULL, 16));
	else if (!whole_number(value + (*value == '+'), digits))
		return false;
	headers->values[field] = digits;
	return true;
}

/* Unix time, or a date that starts with its year and so has one meaning. */
static bool
read_time(HeaderFile *headers)
{
	const char *value = headers->values[FIELD_TIME];
	char *digits = headers->numbers[FIELD_TIME];
	struct tm parts;
	time_t seconds;

	if (strspn(value, DIGITS) == 4 && (value[4] == '-' || value[4] == '/'))
		return true;
	if (!read_number(headers, FIELD_TIME) ||
		(strlen(digits) > SECONDS_DIGITS && strlen(digits) != MILLISECONDS_DIGITS))
		return fail(headers,
					"time \"%.40s\" is neither Unix time nor like 2023-02-21 09:09:03",
					value);

	digits[SECONDS_DIGITS] = '\0';
	seconds = (time_t) strtoll(digits, NULL, 10);
	(void) strftime(digits, NUMBER_BYTES, "%Y-%m-%d %H:%M:%S+00",
					gmtime_r(&seconds, &parts));
	return true;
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
