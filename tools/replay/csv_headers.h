/*
 * csv_headers.h
 *	  The fields of headers in a CSV file, by the names of its columns.
 */
#ifndef REORG_CSV_HEADERS_H
#define REORG_CSV_HEADERS_H

#include "records.h"
#include "source.h"

typedef struct CsvHeaders
{
	Source *source;
	RecordReader reader;
	Record *record;
	int columns[HEADER_FIELDS]; /* -1 for one that is not read */
	int ncolumns;
} CsvHeaders;

extern bool csv_headers_open(CsvHeaders *csv, Source *source, TextFile *text);
extern bool csv_headers_next(CsvHeaders *csv);
extern void csv_headers_close(CsvHeaders *csv);

#endif
