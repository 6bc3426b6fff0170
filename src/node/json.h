/*
 * json.h
 *	  The values in a node's reply, in the server's memory and types.
 */
#ifndef REORG_NODE_JSON_H
#define REORG_NODE_JSON_H

#include "utils/numeric.h"

#include "json/json.h"

extern Json *json_parse(const char *text, int length, bool keep_arrays,
						bool *too_many_values);

/* These take NULL for a value that is absent. */
extern char *json_string(const Json *value);
extern char *json_hex(const Json *value);

extern Numeric numeric_from_hex(const char *hex);

#endif
