/*
 * header_run.c
 *	  Consecutive headers of one chain, kept to be sent together.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "header_run.h"

/* May a header of this chain be added? */
bool
run_continues(const HeaderRun *run, const char *chain)
{
	return run->count == 0 || (run->count < MAX_RUN_LENGTH &&
							   strcmp(run->headers[0].values[FIELD_CHAIN], chain) == 0);
}

bool
run_add(HeaderRun *run, const char *const *values, long line)
{
	KeptHeader *header = &run->headers[run->count++];

	*header = (KeptHeader){.line = line};
	for (int field = 0; field < HEADER_FIELDS; field++)
		if (values[field] != NULL &&
			(header->values[field] = strdup(values[field])) == NULL)
			return false;
	return true;
}

void
run_clear(HeaderRun *run)
{
	for (int i = 0; i < run->count; i++)
		for (int field = 0; field < HEADER_FIELDS; field++)
			free(run->headers[i].values[field]);
	run->count = 0;
}

static void
put_element(FILE *array, const char *value)
{
	if (value == NULL)
	{
		(void) fputs("NULL", array);
		return;
	}
	(void) fputc('"', array);
	for (; *value != '\0'; value++)
	{
		if (*value == '"' || *value == '\\')
			(void) fputc('\\', array);
		(void) fputc(*value, array);
	}
	(void) fputc('"', array);
}

/* One field of every header, as an SQL array for the caller to free. */
char *
run_array(const HeaderRun *run, HeaderField field)
{
	char *text = NULL;
	size_t length;
	FILE *array = open_memstream(&text, &length);

	if (array == NULL)
		return NULL;
	(void) fputc('{', array);
	for (int i = 0; i < run->count; i++)
	{
		if (i > 0)
			(void) fputc(',', array);
		put_element(array, run->headers[i].values[field]);
	}
	(void) fputc('}', array);
	if (fclose(array) == 0)
		return text;
	free(text);
	return NULL;
}
