/*
 * common.c
 *	  Reading the fields that every protocol's headers have.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "node/protocol/common.h"

#define HASH_DIGITS 64

/* The year 5138. Chains that count in milliseconds are past it. */
#define LAST_UNIX_TIME INT64CONST(100000000000)

BlockHash
hash_from_json(const Json *value)
{
	char *hex = json_hex(value);

	return hex ? hash_from_datum(CStringGetTextDatum(hex), TEXTOID, "hash")
			   : (BlockHash){NULL, NULL};
}

static bool
is_full_length(const char *hash)
{
	return strlen(hash) - (hash[1] == 'x' ? 2 : 0) == HASH_DIGITS;
}

/* NULL unless the fields make a header with a parent, or a genesis block. */
Header *
header_from_json(const Json *height, const Json *hash, const Json *parent,
				 const Json *unix_time)
{
	Header *header =
		header_make(json_count(height), hash_from_json(hash), hash_from_json(parent));
	int64 seconds = json_count(unix_time);

	if (header->height < 0 || hash_or_absent(header->hash).key == NULL ||
		keys_equal(header->hash.key, header->parent.key) ||
		(header->parent.key == NULL && header->height > 1))
		return NULL;

	/* A hash that was cut short would pass for a rival block. */
	if (header->parent.key != NULL &&
		is_full_length(header->hash.text) != is_full_length(header->parent.text))
		return NULL;

	header->has_time = seconds >= 0 && seconds < LAST_UNIX_TIME;
	if (header->has_time)
		header->time = time_t_to_timestamptz(seconds);
	return header;
}
