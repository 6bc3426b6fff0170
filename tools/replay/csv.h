/*
 * csv.h
 *	  Read a CSV file as programs, spreadsheets and Windows save it.
 */
#ifndef REORG_CSV_H
#define REORG_CSV_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define CSV_MAX_FIELDS 1024
#define CSV_MAX_RECORD_BYTES ((size_t) 1024 * 1024)

typedef enum CsvEncoding
{
	CSV_BYTES,
	CSV_UTF16_LITTLE,
	CSV_UTF16_BIG
} CsvEncoding;

typedef struct CsvReader
{
	FILE *file;
	CsvEncoding encoding;
	int pending[8]; /* bytes read ahead, the next one last */
	int npending;
	char separator; /* 0 until the caller fixes it: then each record finds its own */
	long next_line;
	long bytes_read;

	/* The current record. Fields are trimmed, and valid until the next. */
	long line;
	char record_separator;
	int nfields;
	char *fields[CSV_MAX_FIELDS];
	const char *error;
	char text[CSV_MAX_RECORD_BYTES];
} CsvReader;

extern void csv_open(CsvReader *reader, FILE *file);
extern bool csv_next(CsvReader *reader);

#endif
