/*
 * header_file.h
 *	  Block headers from a CSV file, by the names of its columns.
 */
#ifndef REORG_HEADER_FILE_H
#define REORG_HEADER_FILE_H

#include "records.h"
#include "values.h"

#define HEADER_ERROR_BYTES 400

/* In the order of reorg_record_block()'s arguments. */
typedef enum HeaderField
{
	FIELD_CHAIN,
	FIELD_HEIGHT,
	FIELD_HASH,
	FIELD_PARENT,
	FIELD_WORK,
	FIELD_TIME,
	HEADER_FIELDS
} HeaderField;

typedef struct HeaderFile
{
	TextFile text;
	RecordReader reader;
	Record *record;
	long line;					/* of that record, or of the error */
	int columns[HEADER_FIELDS]; /* -1 for one that the file lacks */
	int ncolumns;

	/* The current header, as SQL input. NULL where it has no value. */
	const char *values[HEADER_FIELDS];
	char numbers[HEADER_FIELDS][NUMBER_BYTES];
	char error[HEADER_ERROR_BYTES];
} HeaderFile;

extern bool header_file_open(HeaderFile *headers, FILE *file);
extern bool header_file_next(HeaderFile *headers);
extern void header_file_close(HeaderFile *headers);

#endif
