/*
 * protocol.c
 *	  The list of protocols, and what they share.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "node/protocol.h"

#define HASH_DIGITS 64
#define LONGEST_NAME 16

/* The year 5138. Chains that count in milliseconds are past it. */
#define LAST_UNIX_TIME INT64CONST(100000000000)

static const Protocol *const protocols[] = {&evm_protocol, &bitcoin_protocol};

const Protocol *
protocol_by_name(const char *name)
{
	StringInfoData known;
	bool is_word;

	initStringInfo(&known);
	for (size_t i = 0; i < lengthof(protocols); i++)
	{
		if (strcmp(protocols[i]->name, name) == 0)
			return protocols[i];
		appendStringInfo(&known, "%s'%s'", i > 0 ? ", " : "", protocols[i]->name);
	}

	/* Swapped arguments would put a secret here. */
	is_word = strlen(name) <= LONGEST_NAME && name[strcspn(name, "/:= ")] == '\0';
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown protocol \"%s\"", is_word ? name : "..."),
					errhint("Use one of %s.", known.data)));
}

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
