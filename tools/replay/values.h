/*
 * values.h
 *	  Numbers and times, as programs and spreadsheets spell them.
 */
#ifndef REORG_VALUES_H
#define REORG_VALUES_H

#include <stdbool.h>

#define DIGITS "0123456789"
#define NUMBER_BYTES 160

extern char *trim(char *field);
extern bool means_nothing(const char *value);
extern bool is_rounded(const char *value);

/* Each buffer has NUMBER_BYTES. */
extern bool number_as_sql(const char *value, char *digits);
extern const char *time_as_sql(const char *value, char *buffer);

#endif
