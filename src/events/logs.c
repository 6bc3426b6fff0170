/*
 * logs.c
 *	  The logs in a node's reply.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "events/logs.h"
#include "node/protocol/common.h"

static bool
read_topics(const Json *topics, Log *log)
{
	if (!json_is(topics, JSON_TOKEN_ARRAY_START))
		return false;
	for (const Json *topic = topics->first; topic != NULL; topic = topic->next)
		if (log->topic_count == ABI_MAX_TOPICS ||
			!json_bytes(topic, log->topics[log->topic_count++], ABI_WORD))
			return false;
	return true;
}

/* NULL if it is malformed. */
Log *
log_from_json(const Json *json, Feed *feed)
{
	const Json *data = json_field(json, "data");
	const Json *time = json_field(json, "blockTimestamp");
	int length = json_byte_count(data);
	Log *log;

	if (length < 0)
		return NULL;
	log = palloc(offsetof(Log, data) + length);
	log->feed = feed;
	log->length = length;
	log->topic_count = 0;
	log->height = json_count(json_field(json, "blockNumber"));
	log->transaction_index = json_count(json_field(json, "transactionIndex"));
	log->index = json_count(json_field(json, "logIndex"));
	log->is_removed = json_is(json_field(json, "removed"), JSON_TOKEN_TRUE);

	/* A node that does not fill in the time may give it as 0. */
	log->has_time = json_count(time) > 0 && read_unix_time(time, &log->time);
	log->needs_time = !log->has_time;

	if (log->height < 0 || log->transaction_index < 0 || log->index < 0 ||
		!json_bytes(json_field(json, "blockHash"), log->block_hash, ABI_WORD) ||
		!json_bytes(json_field(json, "transactionHash"), log->transaction_hash, ABI_WORD) ||
		!json_bytes(json_field(json, "address"), log->address, ABI_ADDRESS_BYTES) ||
		!read_topics(json_field(json, "topics"), log) ||
		!json_bytes(data, log->data, length))
		return NULL;
	return log;
}

BlockHash
log_block_hash(const Log *log)
{
	return hash_from_datum(abi_bytes_datum(log->block_hash, ABI_WORD, false), TEXTOID,
						   "hash");
}

/* As much of its block's header as a log tells. */
Header *
log_header(const Log *log)
{
	Header *header = header_make(log->height, log_block_hash(log), (BlockHash){NULL, NULL});

	header->has_time = log->has_time;
	header->time = log->time;
	return header;
}

bool
log_is_of_its_contracts(const Log *log)
{
	const AddressSet *addresses = log->feed->filter.addresses;

	return addresses == NULL || addresses_contain(addresses, log->address, log->height);
}

static int
compare_numbers(int64 one, int64 other)
{
	return (one > other) - (one < other);
}

static int
compare_logs(const ListCell *first, const ListCell *second)
{
	const Log *one = lfirst(first);
	const Log *other = lfirst(second);
	int order = compare_numbers(one->height, other->height);

	if (order == 0)
		order = compare_numbers(one->transaction_index, other->transaction_index);
	if (order == 0)
		order = compare_numbers(one->index, other->index);
	if (order == 0)
		order = memcmp(one->transaction_hash, other->transaction_hash, ABI_WORD);
	return order ? order
				 : compare_numbers(one->feed->table.guard_id, other->feed->table.guard_id);
}

static bool
is_repetition(const Log *one, const Log *other)
{
	return one->length == other->length &&
		   memcmp(one->data, other->data, one->length) == 0 &&
		   memcmp(one->block_hash, other->block_hash, ABI_WORD) == 0 &&
		   memcmp(one->address, other->address, ABI_ADDRESS_BYTES) == 0 &&
		   memcmp(one->topics, other->topics, (size_t) one->topic_count * ABI_WORD) == 0;
}

/* The logs up to a height that belong in their tables, each once, in the chain's order. */
List *
logs_in_order(List *logs, int64 highest)
{
	List *kept = NIL;
	ListCell *cell;

	list_sort(logs, compare_logs);
	foreach (cell, logs)
	{
		Log *log = lfirst(cell);

		if (log->height <= highest && log_is_of_its_contracts(log) &&
			(kept == NIL || compare_logs(list_tail(kept), cell) != 0 ||
			 !is_repetition(llast(kept), log)))
			kept = lappend(kept, log);
	}
	return kept;
}
