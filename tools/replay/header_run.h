/*
 * header_run.h
 *	  Consecutive headers of one chain, kept to be sent together.
 */
#ifndef REORG_HEADER_RUN_H
#define REORG_HEADER_RUN_H

#include "columns.h"

#define MAX_RUN_LENGTH 1000

typedef struct KeptHeader
{
	char *values[HEADER_FIELDS];
	long line;
} KeptHeader;

typedef struct HeaderRun
{
	KeptHeader headers[MAX_RUN_LENGTH];
	int count;
} HeaderRun;

extern bool run_continues(const HeaderRun *run, const char *chain);
extern void run_clear(HeaderRun *run);

/* These give false or NULL if memory runs out. */
extern bool run_add(HeaderRun *run, const char *const *values, long line);
extern char *run_array(const HeaderRun *run, HeaderField field);

#endif
