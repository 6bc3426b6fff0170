/*
 * source.h
 *	  What the readers of both formats fill in, and the errors that they share.
 */
#ifndef REORG_SOURCE_H
#define REORG_SOURCE_H

#include "columns.h"

#define SOURCE_ERROR_BYTES 600

typedef struct Source
{
	const ColumnChoices *choices;
	const char *noun;				  /* "column" or "key" */
	bool has_field[HEADER_FIELDS];	  /* on any line so far */
	const char *cells[HEADER_FIELDS]; /* as the current line has them, or NULL */
	long line;						  /* of those, or of the error */
	char error[SOURCE_ERROR_BYTES];
} Source;

/* Each sets "error", and returns false. */
extern bool fail(Source *source, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
extern bool fail_missing(Source *source, HeaderField field);
extern bool fail_twice(Source *source, HeaderField field, const char *first,
					   const char *second);
extern bool fail_value(Source *source, HeaderField field, const char *value,
					   const char *fault);

#endif
