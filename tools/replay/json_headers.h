/*
 * json_headers.h
 *	  The fields of headers in a JSON Lines file, by the names of their keys.
 */
#ifndef REORG_JSON_HEADERS_H
#define REORG_JSON_HEADERS_H

#include "json_lines.h"

#define JSON_VALUE_BYTES 4096

typedef struct JsonHeaders
{
	Source *source;
	JsonLines lines;

	/* Of the current line. */
	char keys[HEADER_FIELDS][JSON_PATH_BYTES];
	char values[HEADER_FIELDS][JSON_VALUE_BYTES];
	char refusal[120]; /* what a node answered in place of a block */
} JsonHeaders;

extern void json_headers_open(JsonHeaders *json, Source *source, TextFile *text);
extern bool json_headers_next(JsonHeaders *json);

#endif
