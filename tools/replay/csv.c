/*
 * csv.c
 *	  Read a CSV file as programs, spreadsheets and Windows save it.
 *
 * That is UTF-8 or UTF-16, with any kind of line end, and with commas, semicolons,
 * tabs or bars between fields. Blank records are passed over.
 */
#include <string.h>

#include "csv.h"

#define SEPARATORS ",;\t|"
#define END_OF_FILE_MARK 0x1A
#define NO_BREAK_SPACE "\xC2\xA0"

static void
push_back(CsvReader *reader, int byte)
{
	reader->pending[reader->npending++] = byte;
}

static int
read_raw(CsvReader *reader)
{
	reader->bytes_read++;
	return getc_unlocked(reader->file);
}

static int
read_unit(CsvReader *reader)
{
	int first = read_raw(reader);
	int second = read_raw(reader);

	if (first == EOF || second == EOF)
		return EOF;
	return reader->encoding == CSV_UTF16_LITTLE ? second << 8 | first : first << 8 | second;
}

/* Returns the first byte of a character's UTF-8, and queues the rest. */
static int
as_utf8(CsvReader *reader, int character)
{
	int lead = 0x80;
	int room = 0x40;

	if (character < 0x80)
		return character;
	while (character >= room)
	{
		push_back(reader, 0x80 | (character & 0x3F));
		character >>= 6;
		lead = lead >> 1 | 0x80;
		room >>= 1;
	}
	return lead | character;
}

static int
read_byte(CsvReader *reader)
{
	int unit;

	if (reader->npending > 0)
		return reader->pending[--reader->npending];
	if (reader->encoding == CSV_BYTES)
		return read_raw(reader);

	unit = read_unit(reader);
	if (unit >= 0xD800 && unit < 0xDC00)
		unit = 0x10000 + ((unit - 0xD800) << 10) + (read_unit(reader) & 0x3FF);
	return as_utf8(reader, unit);
}

/* Every kind of line end becomes '\n'. */
static int
read_character(CsvReader *reader)
{
	int byte = read_byte(reader);

	if (byte == '\r')
	{
		while (byte == '\r')
			byte = read_byte(reader);
		if (byte != '\n')
			push_back(reader, byte);
		byte = '\n';
	}
	reader->next_line += byte == '\n';
	return byte == END_OF_FILE_MARK ? EOF : byte;
}

void
csv_open(CsvReader *reader, FILE *file)
{
	int first;
	int second;
	int third;

	memset(reader, 0, offsetof(CsvReader, text));
	reader->file = file;
	reader->next_line = 1;

	first = read_raw(reader);
	second = read_raw(reader);
	if (first == 0xFF && second == 0xFE)
		reader->encoding = CSV_UTF16_LITTLE;
	else if (first == 0xFE && second == 0xFF)
		reader->encoding = CSV_UTF16_BIG;
	else if (first == 0 || second == 0)
	{
		/* UTF-16 with no mark, starting with an ASCII character. */
		reader->encoding = first == 0 ? CSV_UTF16_BIG : CSV_UTF16_LITTLE;
		push_back(reader, first | second);
	}
	else if ((third = read_raw(reader)) != 0xBF || first != 0xEF || second != 0xBB)
	{
		push_back(reader, third);
		push_back(reader, second);
		push_back(reader, first);
	}
}

static char *
trim(char *field)
{
	size_t length;

	for (;;)
		if (*field == ' ' || *field == '\t')
			field++;
		else if (strncmp(field, NO_BREAK_SPACE, 2) == 0)
			field += 2;
		else
			break;

	for (length = strlen(field); length > 0;)
		if (field[length - 1] == ' ' || field[length - 1] == '\t')
			length--;
		else if (length > 1 && strncmp(field + length - 2, NO_BREAK_SPACE, 2) == 0)
			length -= 2;
		else
			break;
	field[length] = '\0';
	return field;
}

static bool
fail(CsvReader *reader, const char *error)
{
	reader->error = error;
	return false;
}

static bool
ends_field(CsvReader *reader, int character)
{
	if (character == EOF || character == '\n')
		return true;
	if (reader->record_separator == 0 && character != 0 && strchr(SEPARATORS, character))
		reader->record_separator = (char) character;
	return character == reader->record_separator && character != 0;
}

/* Reads one field to "*used" in the text, and sets "*last" to the character after it. */
static bool
read_field(CsvReader *reader, size_t *used, int *last)
{
	bool blank_so_far = true;
	bool quoted = false;
	int character = read_character(reader);

	while (quoted || !ends_field(reader, character))
	{
		if (character == EOF)
			return fail(reader, "a quoted field is not closed");
		if (character == 0)
			return fail(reader, "it holds a NUL byte; is this a text file?");
		if (*used >= CSV_MAX_RECORD_BYTES - 1)
			return fail(reader, "it is longer than 1 MB");

		if (character == '"' && (quoted || blank_so_far))
		{
			character = read_character(reader);
			blank_so_far = false;
			if (!quoted || character != '"')
			{
				quoted = !quoted;
				continue;
			}
		}
		blank_so_far &= character == ' ';
		reader->text[(*used)++] = (char) character;
		character = read_character(reader);
	}
	if (*used >= CSV_MAX_RECORD_BYTES)
		return fail(reader, "it is longer than 1 MB");
	reader->text[(*used)++] = '\0';
	*last = character;
	return true;
}

/* False at the end of the file, or with "error" set. */
bool
csv_next(CsvReader *reader)
{
	bool blank = true;
	int last = 0;

	while (blank && last != EOF)
	{
		size_t used = 0;

		reader->line = reader->next_line;
		reader->record_separator = reader->separator;
		reader->nfields = 0;
		do
		{
			char *field = reader->text + used;

			if (reader->nfields == CSV_MAX_FIELDS)
				return fail(reader, "it has more than 1024 fields");
			if (!read_field(reader, &used, &last))
				return false;
			field = reader->fields[reader->nfields++] = trim(field);
			blank &= *field == '\0';
		} while (last != EOF && last != '\n');
	}
	if (ferror(reader->file))
		return fail(reader, "the file could not be read");
	return !blank;
}
