/*
 * common.c
 *	  What protocols share: making headers, and keeping an inquiry's answer.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "node/protocol/common.h"

#define HASH_DIGITS 64
#define LONGEST_WORD 32

/* The year 5138. Chains that count in milliseconds are past it. */
#define LAST_UNIX_TIME INT64CONST(100000000000)

static BlockHash
hash_from_string(const char *hash)
{
	return hash ? hash_from_datum(CStringGetTextDatum(hash), TEXTOID, "hash")
				: (BlockHash){NULL, NULL};
}

bool
read_unix_time(const Json *value, TimestampTz *time)
{
	int64 seconds = json_count(value);

	if (seconds < 0 || seconds >= LAST_UNIX_TIME)
		return false;
	*time = time_t_to_timestamptz(seconds);
	return true;
}

/* NULL unless these make a header. One whose parent is all zeros has none. */
Header *
header_from_parts(const Inquiry *inquiry, int64 height, const char *hash,
				  const char *parent, const Json *unix_time)
{
	bool has_parent = inquiry->check_parents && height > 0;
	Header *header = header_make(height, hash_from_string(hash),
								 hash_from_string(has_parent ? parent : NULL));

	/* A chain may begin at 0 or at 1. */
	if (height < 0 || hash_or_absent(header->hash).key == NULL ||
		keys_equal(header->hash.key, header->parent.key) ||
		(has_parent && parent == NULL && height > 1))
		return NULL;

	header->has_time = read_unix_time(unix_time, &header->time);
	return header;
}

static bool
is_full_length(const char *hash)
{
	return strlen(hash) - (hash[1] == 'x' ? 2 : 0) == HASH_DIGITS;
}

/* For protocols whose hashes are 32 bytes in hex. */
Header *
hex_header(const Inquiry *inquiry, const Json *height, const Json *hash, const Json *parent,
		   const Json *unix_time)
{
	char *own = json_hex(hash);
	char *below = json_hex(parent);

	/* A hash that was cut short would pass for a rival block. */
	if (own != NULL && below != NULL && inquiry->check_parents && json_count(height) > 0 &&
		is_full_length(own) != is_full_length(below))
		return NULL;
	return header_from_parts(inquiry, json_count(height), own, below, unix_time);
}

/* Lineage may spell a hash in another way than the node does, and may hold any text. */
char *
hex_digits_of_hash(const char *hash)
{
	const char *prefix = strpbrk(hash, "xX");
	const char *digits = prefix ? prefix + 1 : hash;

	return pnstrdup(digits, strspn(digits, HEX_DIGITS));
}

/* NULL unless it is short, and too plain to be a secret that the node sends back. */
char *
plain_word(const Json *value)
{
	char *string = json_string(value);

	if (string == NULL || strlen(string) > LONGEST_WORD)
		return NULL;
	return string[strspn(string, "abcdefghijklmnopqrstuvwxyz0123456789")] ? NULL : string;
}

RpcCall *
answered_call(const Inquiry *inquiry, int index)
{
	return list_nth(inquiry->calls, index);
}

int
heights_asked(const Inquiry *inquiry)
{
	return abs((int) (inquiry->to_height - inquiry->from_height)) + 1;
}

int64
height_asked(const Inquiry *inquiry, int index)
{
	return inquiry->from_height +
		   (inquiry->to_height < inquiry->from_height ? -index : index);
}

/* This call did not give what was wanted. Returns NIL, for a round that ends there. */
List *
note_lack(Inquiry *inquiry, const RpcCall *call, bool no_such_block)
{
	if (inquiry->failure == NULL)
	{
		inquiry->failure = rpc_call_failure(call);
		inquiry->no_such_block = no_such_block && call->answered;
	}
	return NIL;
}

/* False if there is no header, or it is of another height than was asked for. */
bool
keep_header(Inquiry *inquiry, Header *header, int64 height)
{
	if (header == NULL || (height != NO_HEIGHT && header->height != height))
		return false;
	inquiry->headers = lappend(inquiry->headers, header);
	return true;
}

/* NULL unless the answer is an EVM block at this height. */
Header *
answered_block(const RpcCall *call, int64 height)
{
	const Json *block = call->result;
	Header *header =
		hex_header(&(Inquiry){0}, json_field(block, "number"), json_field(block, "hash"),
				   NULL, json_field(block, "timestamp"));

	return header != NULL && header->height == height ? header : NULL;
}

bool
says_null(const RpcCall *call)
{
	return !call->failed && call->result == NULL && json_has_field(call->answer, "result");
}
