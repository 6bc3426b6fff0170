/*
 * json.h
 *	  A tree of places in a JSON text. Needs nothing from the server.
 */
#ifndef REORG_JSON_JSON_H
#define REORG_JSON_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define LARGEST_COUNT (INT64_C(1) << 62)

typedef enum JsonKind
{
	JSON_KIND_NULL,
	JSON_KIND_FALSE,
	JSON_KIND_TRUE,
	JSON_KIND_NUMBER,
	JSON_KIND_STRING,
	JSON_KIND_ARRAY,
	JSON_KIND_OBJECT
} JsonKind;

typedef struct Json
{
	JsonKind type;
	int name_length;
	const char *name; /* if it is a field */
	const char *token;
	const char *token_end;
	struct Json *first; /* of its fields or elements */
	struct Json *next;
} Json;

/* It does not fail, and its caller frees nothing. */
typedef void *(*JsonAllocator)(size_t size);

extern Json *json_read(const char *text, int length, bool keep_arrays,
					   JsonAllocator allocate, bool *too_many_values);

/* These take NULL for a value that is absent. */
extern const Json *json_field(const Json *object, const char *name);
extern bool json_has_field(const Json *object, const char *name);
extern bool json_is(const Json *value, JsonKind type);
extern const Json *json_first(const Json *array);
extern int json_byte_count(const Json *value);
extern bool json_bytes(const Json *value, uint8_t *bytes, int count);
extern int64_t json_count(const Json *value);
extern int json_int(const Json *value);

extern const char *after_0x(const char *hex);

#endif
