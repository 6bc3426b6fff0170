/*
 * csv_headers.c
 *	  The fields of headers in a CSV file, by the names of its columns.
 */
#include <string.h>

#include "csv_headers.h"

#define MAX_TITLE_LINES 20

static HeaderField
field_at(const CsvHeaders *csv, int column)
{
	return field_of_column(csv->source->choices, csv->record->fields[column]);
}

/* A usual name counts even if it is not read, so that a mistyped --column is reported. */
static bool
names_columns(const CsvHeaders *csv)
{
	int count = 0;

	for (int i = 0; i < csv->record->nfields; i++)
		count += field_at(csv, i) != HEADER_FIELDS ||
				 field_named(csv->record->fields[i]) != HEADER_FIELDS;
	return count >= 2;
}

/* Blockchair's id is the height, but many a table's is a serial number. So ask. */
static bool
fail_without_height(CsvHeaders *csv)
{
	for (int i = 0; i < csv->record->nfields; i++)
		if (strcasecmp(csv->record->fields[i], "id") == 0)
			return fail(
				csv->source,
				"there is no column \"height\"\n"
				"Hint: If id is the height, as at Blockchair, pass --column height=id.");
	return fail_missing(csv->source, FIELD_HEIGHT);
}

static bool
map_columns(CsvHeaders *csv)
{
	Source *source = csv->source;
	char *const *titles = csv->record->fields;

	records_keep_separator(&csv->reader);
	csv->ncolumns = csv->record->nfields;
	for (int field = 0; field < HEADER_FIELDS; field++)
		csv->columns[field] = -1;
	for (int i = 0; i < csv->ncolumns; i++)
	{
		HeaderField field = field_at(csv, i);

		if (field == HEADER_FIELDS)
			continue;
		if (csv->columns[field] >= 0)
			return fail_twice(source, field, titles[csv->columns[field]], titles[i]);
		csv->columns[field] = i;
		source->has_field[field] = true;
	}

	if (!source->has_field[FIELD_HEIGHT])
		return source->choices->names[FIELD_HEIGHT] ? fail_missing(source, FIELD_HEIGHT)
													: fail_without_height(csv);
	return source->has_field[FIELD_HASH] || fail_missing(source, FIELD_HASH);
}

/* False at the end of the file, or with an error set. */
static bool
next_record(CsvHeaders *csv)
{
	csv->record = records_next(&csv->reader);
	csv->source->line = csv->record ? csv->record->line : csv->reader.error_line;
	if (csv->reader.error != NULL)
		return fail(csv->source, "%s", csv->reader.error);
	return csv->record != NULL;
}

/* Find the line that names the columns. Titles may stand above it. */
bool
csv_headers_open(CsvHeaders *csv, Source *source, TextFile *text)
{
	csv->source = source;
	source->noun = "column";
	records_open(&csv->reader, text);
	while (next_record(csv) && source->line <= MAX_TITLE_LINES)
		if (names_columns(csv))
			return map_columns(csv);
	if (source->error[0] != '\0')
		return false;
	source->line = 1;
	return fail(
		source,
		"no line names the columns height and hash, and no JSON object starts the file\n"
		"Hint: Name them with --column height=NAME and --column hash=NAME.");
}

void
csv_headers_close(CsvHeaders *csv)
{
	records_close(&csv->reader);
}

static bool
check_field_count(CsvHeaders *csv)
{
	const int *columns = csv->columns;
	int count = csv->record->nfields;
	bool may_be_cut;

	while (count > csv->ncolumns && *csv->record->fields[count - 1] == '\0')
		count--;

	/* Trailing empty fields may be left out, but a line cut short must not pass. */
	may_be_cut = columns[FIELD_PARENT] >= 0
					 ? count <= columns[FIELD_PARENT]
					 : count == columns[FIELD_HASH] + 1 && count < csv->ncolumns;
	if (count > csv->ncolumns || may_be_cut || count <= columns[FIELD_WORK])
		return fail(csv->source, "it has %d field%s, and there are %d columns", count,
					count == 1 ? "" : "s", csv->ncolumns);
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

/* Files that were joined repeat their first line. */
static bool
is_comment_or_titles(const CsvHeaders *csv)
{
	int hash = csv->columns[FIELD_HASH];

	return csv->record->fields[0][0] == '#' ||
		   (hash < csv->record->nfields && field_at(csv, hash) == FIELD_HASH);
}

/* False at the end of the file, or with an error set. */
bool
csv_headers_next(CsvHeaders *csv)
{
	do
	{
		if (!next_record(csv))
			return false;
	} while (is_comment_or_titles(csv));

	if (!check_field_count(csv))
		return false;
	for (int field = 0; field < HEADER_FIELDS; field++)
	{
		int column = csv->columns[field];
		const char **cell = &csv->source->cells[field];

		if (column < 0)
			*cell = NULL;
		else if (column >= csv->record->nfields)
			*cell = "";
		else if (field == FIELD_CHAIN)
			*cell = csv->record->fields[column];
		else
			*cell = without_text_mark(csv->record->fields[column]);
	}
	return true;
}
