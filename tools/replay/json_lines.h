/*
 * json_lines.h
 *	  The members of the object on each line of a JSON Lines file.
 */
#ifndef REORG_JSON_LINES_H
#define REORG_JSON_LINES_H

#include <yajl/yajl_parse.h>

#include "source.h"
#include "text_file.h"

#define JSON_PATH_BYTES 256
#define JSON_MAX_DEPTH 8
#define JSON_BUFFER_BYTES ((size_t) 1024 * 1024)

typedef enum JsonKind
{
	JSON_NULL,
	JSON_NUMBER,
	JSON_STRING,
	JSON_OTHER /* a boolean, an array or an object */
} JsonKind;

typedef struct JsonMember
{
	const char *path; /* its keys, joined by dots */
	JsonKind kind;
	const char *text; /* not terminated */
	size_t length;
} JsonMember;

/* Returns false, with an error set, to stop. */
typedef bool (*JsonVisitor)(const JsonMember *member, void *context);

typedef struct JsonLines
{
	Source *source;
	TextFile *text;
	JsonVisitor visit;
	void *context;

	yajl_handle parser; /* NULL until the line's object begins */
	bool has_members;
	long depth;
	long hidden_from; /* the depth from which nothing is visited, or 0 */
	bool is_nameless; /* the last key does not fit in the path */
	char path[JSON_PATH_BYTES];
	size_t path_starts[JSON_MAX_DEPTH + 1]; /* of the key at each depth */

	size_t used;
	char buffer[JSON_BUFFER_BYTES];
} JsonLines;

extern void json_lines_open(JsonLines *lines, Source *source, TextFile *text,
							JsonVisitor visitor, void *context);
extern bool json_lines_next(JsonLines *lines);

#endif
