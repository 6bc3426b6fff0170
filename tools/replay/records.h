/*
 * records.h
 *	  The records of a CSV file, as programs, spreadsheets and Windows save it.
 */
#ifndef REORG_RECORDS_H
#define REORG_RECORDS_H

#include <csv.h>

#include "text_file.h"

#define SEPARATORS ",;\t|"
#define MAX_FIELDS 1024
#define MAX_RECORD_BYTES ((size_t) 1024 * 1024)

/* Fields are trimmed, and valid until the next record. */
typedef struct Record
{
	long line;
	int nfields;
	char *fields[MAX_FIELDS];
} Record;

/* The file as one separator splits it. */
typedef struct Splitter
{
	struct csv_parser parser;
	Record record;
	bool is_complete;
	bool continues; /* the next field is the rest of the last */
	const char *error;
	size_t bytes_fed;
	size_t used;
	char text[MAX_RECORD_BYTES + 2];
} Splitter;

typedef struct RecordReader
{
	TextFile *text;
	bool at_end;

	Splitter splitters[sizeof(SEPARATORS) - 1];
	Splitter *first; /* of those that are still in use */
	Splitter *last;
	Splitter *current;

	const char *error;
	long error_line;
} RecordReader;

extern void records_open(RecordReader *reader, TextFile *text);
extern Record *records_next(RecordReader *reader);
extern void records_keep_separator(RecordReader *reader);
extern void records_close(RecordReader *reader);

#endif
