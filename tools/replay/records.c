/*
 * records.c
 *	  The records of a CSV file, as programs, spreadsheets and Windows save it.
 *
 * Only the line that names the columns can say which separator a file has. So each line
 * comes once for every separator, until the caller keeps one. Blank records are left
 * out.
 */
#include <stddef.h>
#include <string.h>

#include "records.h"
#include "values.h"

#define OPTIONS (CSV_STRICT | CSV_STRICT_FINI)

void
records_open(RecordReader *reader, TextFile *text)
{
	reader->text = text;
	reader->at_end = false;
	reader->error = NULL;
	reader->first = reader->splitters;
	for (size_t i = 0; i < strlen(SEPARATORS); i++)
	{
		reader->last = &reader->splitters[i];

		/* The text is megabytes, and is written before it is read. */
		memset(reader->last, 0, offsetof(Splitter, text));
		reader->last->record.line = 1;
		(void) csv_init(&reader->last->parser, OPTIONS);
		csv_set_delim(&reader->last->parser, SEPARATORS[i]);
		csv_set_blk_size(&reader->last->parser, TEXT_CHUNK_BYTES);
	}
}

void
records_close(RecordReader *reader)
{
	for (size_t i = 0; i < strlen(SEPARATORS); i++)
		csv_free(&reader->splitters[i].parser);
}

/* From now on, split by the separator of the last record alone. */
void
records_keep_separator(RecordReader *reader)
{
	reader->first = reader->last = reader->current;
}

static void
add_field(void *value, size_t length, void *splitter)
{
	Splitter *self = splitter;

	if (self->continues)
		self->used--;
	else if (self->record.nfields < MAX_FIELDS)
		self->record.fields[self->record.nfields++] = self->text + self->used;
	else
		self->error = "it has more than 1024 fields";
	self->continues = false;

	if (length > 0)
		memcpy(self->text + self->used, value, length);
	self->used += length;
	self->text[self->used++] = '\0';
}

static void
end_record(int terminator, void *splitter)
{
	Splitter *self = splitter;

	for (int i = 0; i < self->record.nfields; i++)
	{
		self->record.fields[i] = trim(self->record.fields[i]);
		self->is_complete |= *self->record.fields[i] != '\0';
	}
	self->bytes_fed = 0;
}

/*
 * A quote within a field is plain text, and so is what follows a closing quote, as in
 * "Blocks" of May. libcsv stops at both; unless strict, it would take the second to run on
 * over the next lines.
 */
static void
pass_stray_quote(Splitter *self, char offender)
{
	char separator = (char) csv_get_delim(&self->parser);

	if (offender != CSV_QUOTE)
	{
		(void) csv_parse(&self->parser, &separator, 1, add_field, end_record, self);
		self->continues = true;
	}
	(void) csv_set_opts(&self->parser, 0);
	(void) csv_parse(&self->parser, &offender, 1, add_field, end_record, self);
	(void) csv_set_opts(&self->parser, OPTIONS);
}

/* The piece is all or part of one line. */
static void
feed(Splitter *self, const char *piece, size_t length, long line)
{
	if (self->bytes_fed == 0)
	{
		self->record.line = line;
		self->record.nfields = 0;
		self->used = 0;
		if (strspn(piece, " \r\n") >= length)
			return;
	}
	self->bytes_fed += length;
	if (self->bytes_fed > MAX_RECORD_BYTES)
		self->error = "it is longer than 1 MB";
	else if (memchr(piece, '\0', length) != NULL)
		self->error = "it holds a NUL byte; is this a text file?";

	for (size_t done = 0; done < length && self->error == NULL; done++)
	{
		done += csv_parse(&self->parser, piece + done, length - done, add_field, end_record,
						  self);
		if (done < length && csv_error(&self->parser) != CSV_EPARSE)
			self->error = "out of memory";
		else if (done < length)
			pass_stray_quote(self, piece[done]);
	}
}

static void
finish(RecordReader *reader)
{
	reader->at_end = true;
	for (Splitter *self = reader->first; self <= reader->last; self++)
		if (ferror(reader->text->file))
			self->error = "the file could not be read";
		else if (self->error == NULL &&
				 csv_fini(&self->parser, add_field, end_record, self) != 0)
			self->error = "a quoted field is not closed";
}

static void
read_line(RecordReader *reader)
{
	Piece piece;

	if (!text_next(reader->text, &piece))
	{
		finish(reader);
		return;
	}

	for (Splitter *self = reader->first; self <= reader->last; self++)
		if (self->error == NULL)
			feed(self, piece.start, piece.length, piece.line);
}

/* NULL at the end of the file, or with "error" set if no separator in use can read on. */
Record *
records_next(RecordReader *reader)
{
	while (reader->error == NULL)
	{
		bool all_failed = true;

		for (Splitter *self = reader->first; self <= reader->last; self++)
		{
			all_failed &= self->error != NULL;
			if (self->error != NULL || !self->is_complete)
				continue;
			self->is_complete = false;
			reader->current = self;
			return &self->record;
		}
		if (all_failed)
		{
			reader->error = reader->first->error;
			reader->error_line = reader->first->record.line;
		}
		else if (reader->at_end)
			break;
		else
			read_line(reader);
	}
	return NULL;
}
