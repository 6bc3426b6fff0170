/*
 * json.h
 *	  The values in a node's reply.
 */
#ifndef REORG_NODE_JSON_H
#define REORG_NODE_JSON_H

#include "common/jsonapi.h"
#include "utils/numeric.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"

typedef struct Json
{
	JsonTokenType type; /* of its first token */
	int name_length;
	const char *name; /* if it is a field */
	const char *token;
	const char *token_end;
	struct Json *first; /* of its fields or elements */
	struct Json *next;
} Json;

extern Json *json_parse(const char *text, int length, bool keep_arrays,
						bool *too_many_values);

/* These take NULL for a value that is absent. */
extern const Json *json_field(const Json *object, const char *name);
extern bool json_has_field(const Json *object, const char *name);
extern bool json_is(const Json *value, JsonTokenType type);
extern const Json *json_first(const Json *array);
extern char *json_string(const Json *value);
extern char *json_hex(const Json *value);
extern int json_byte_count(const Json *value);
extern bool json_bytes(const Json *value, uint8 *bytes, int count);
extern int64 json_count(const Json *value);
extern int json_int(const Json *value);

extern Numeric numeric_from_hex(const char *hex);

#endif
