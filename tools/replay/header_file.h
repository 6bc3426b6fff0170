/*
 * header_file.h
 *	  Block headers from a file of CSV or JSON Lines.
 */
#ifndef REORG_HEADER_FILE_H
#define REORG_HEADER_FILE_H

#include "csv_headers.h"
#include "json_headers.h"
#include "values.h"

typedef struct HeaderFile
{
	Source source;
	TextFile text;
	bool is_json;
	CsvHeaders csv;
	JsonHeaders json;

	/* The current header, as SQL input. NULL where it has no value. */
	const char *values[HEADER_FIELDS];
	char numbers[HEADER_FIELDS][NUMBER_BYTES];
} HeaderFile;

/* "headers" starts as zeros, or closed. An error is left in its source. */
extern bool header_file_open(HeaderFile *headers, FILE *file, const ColumnChoices *choices);
extern bool header_file_next(HeaderFile *headers);
extern void header_file_close(HeaderFile *headers);

#endif
