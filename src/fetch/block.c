/*
 * block.c
 *	  What has been fetched of a block.
 *
 * Nodes repeat logs, give them out of order, and number them in several ways: within the
 * block, within the transaction, or not at all. Where numbers tie, the node's order stands.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "fetch/block.h"
#include "node/protocol/common.h"

static bool
read_topics(const Json *topics, Log *log)
{
	if (!json_is(topics, JSON_KIND_ARRAY))
		return false;
	for (const Json *topic = topics->first; topic != NULL; topic = topic->next)
		if (log->topic_count == ABI_MAX_TOPICS ||
			!json_bytes(topic, log->topics[log->topic_count++], ABI_WORD))
			return false;
	return true;
}

/* All that a receipts root covers. NULL if it is malformed. */
static Log *
log_contents(const Json *json)
{
	const Json *data = json_field(json, "data");
	int length = json_byte_count(data);
	Log *log;

	if (length < 0)
		return NULL;
	log = palloc(offsetof(Log, data) + length);
	log->length = length;
	log->topic_count = 0;
	log->transaction_index = json_count(json_field(json, "transactionIndex"));
	log->index = json_count(json_field(json, "logIndex"));
	return json_bytes(json_field(json, "address"), log->address, ABI_ADDRESS_BYTES) &&
				   read_topics(json_field(json, "topics"), log) &&
				   json_bytes(data, log->data, length)
			   ? log
			   : NULL;
}

/* NULL if it is malformed. */
Log *
log_from_json(const Json *json)
{
	Log *log = log_contents(json);

	return log != NULL && log->transaction_index >= 0 && log->index >= 0 &&
				   json_bytes(json_field(json, "transactionHash"), log->transaction_hash,
							  ABI_WORD)
			   ? log
			   : NULL;
}

/*
 * The root does not cover a log's numbers or its transaction's hash, so they are taken from
 * its place. But some chains number the logs of each transaction apart. False if one is
 * malformed.
 */
bool
logs_of_proved(const Json *receipts, List **logs)
{
	bool are_numbered_apart = true;
	int64 place = 0;
	ListCell *cell;

	for (const Json *receipt = receipts; receipt != NULL; receipt = receipt->next, place++)
	{
		const Json *hash = json_field(receipt, "transactionHash");
		int64 within = 0;

		for (const Json *json = json_first(json_field(receipt, "logs")); json;
			 json = json->next)
		{
			Log *log = log_contents(json);

			if (log == NULL || !json_bytes(hash, log->transaction_hash, ABI_WORD))
				return false;
			log->transaction_index = place;
			are_numbered_apart &= log->index == within++;
			*logs = lappend(*logs, log);
		}
	}
	foreach (cell, are_numbered_apart ? NIL : *logs)
		((Log *) lfirst(cell))->index = foreach_current_index(cell);
	return true;
}

/* It is added if the ascending list lacks its height. NULL if another block is there. */
static FetchedBlock *
find_block(List **blocks, int64 height, const uint8 *hash)
{
	int low = 0;
	int high = list_length(*blocks);
	FetchedBlock *block;

	if (high > 0 && ((FetchedBlock *) llast(*blocks))->height <= height)
		low = high - 1;
	while (low < high)
	{
		int middle = (low + high) / 2;

		block = list_nth(*blocks, middle);
		if (block->height == height)
			return memcmp(block->hash, hash, ABI_WORD) == 0 ? block : NULL;
		if (block->height < height)
			low = middle + 1;
		else
			high = middle;
	}
	block = palloc(sizeof(FetchedBlock));
	*block = (FetchedBlock){height, .needs_time = true};
	memcpy(block->hash, hash, ABI_WORD);
	*blocks = list_insert_nth(*blocks, low, block);
	return block;
}

/* NULL if the log names none, or another than the list has at its height. */
FetchedBlock *
block_of_log(List **blocks, const Json *json)
{
	int64 height = json_count(json_field(json, "blockNumber"));
	uint8 hash[ABI_WORD];
	const Json *time;
	FetchedBlock *block;

	if (height < 0 || !json_bytes(json_field(json, "blockHash"), hash, ABI_WORD))
		return NULL;
	block = find_block(blocks, height, hash);
	if (block == NULL || block->logs != NIL)
		return block;

	/* A node that does not fill in the time may give it as 0. */
	time = json_field(json, "blockTimestamp");
	if (json_count(time) > 0 && read_unix_time(time, &block->time))
	{
		block->has_time = true;
		block->needs_time = false;
	}
	return block;
}

/* NULL if its hash is not of 32 bytes, or the list has another at its height. */
FetchedBlock *
block_of_header(List **blocks, const Header *header)
{
	const char *digits = hex_digits_of_hash(header->hash.text);
	uint8 hash[ABI_WORD];

	return strlen(digits) == 2 * sizeof(hash) && bytes_from_hex(digits, sizeof(hash), hash)
			   ? find_block(blocks, header->height, hash)
			   : NULL;
}

BlockHash
block_hash(const FetchedBlock *block)
{
	return hash_from_datum(abi_bytes_datum(block->hash, ABI_WORD, false), TEXTOID, "hash");
}

bool
block_is_of(const FetchedBlock *block, const Header *header)
{
	return block->height == header->height &&
		   keys_equal(block_hash(block).key, header->hash.key);
}

void
block_add_log(FetchedBlock *block, Log *log, int answer)
{
	if (block->has_receipts)
		return;
	log->answer = answer;
	log->arrival = list_length(block->logs);
	block->logs = lappend(block->logs, log);
	block->is_in_order = false;
}

static int
compare_numbers(int64 one, int64 other)
{
	return (one > other) - (one < other);
}

static int
compare_indexes(const Log *one, const Log *other)
{
	int order = compare_numbers(one->transaction_index, other->transaction_index);

	return order ? order : compare_numbers(one->index, other->index);
}

static int
compare_arrivals(const ListCell *one, const ListCell *other)
{
	return compare_numbers(((Log *) lfirst(one))->arrival,
						   ((Log *) lfirst(other))->arrival);
}

static int
compare_places(const ListCell *one, const ListCell *other)
{
	int order = compare_indexes(lfirst(one), lfirst(other));

	return order ? order : compare_arrivals(one, other);
}

/* 0 if nothing tells the two apart. */
static int
compare_contents(const Log *one, const Log *other)
{
	int order = compare_indexes(one, other);

	if (order == 0)
		order = compare_numbers(one->length, other->length);
	if (order == 0)
		order = memcmp(&one->topic_count, &other->topic_count,
					   offsetof(Log, topics) - offsetof(Log, topic_count) +
						   (size_t) Min(one->topic_count, other->topic_count) * ABI_WORD);
	return order ? order : memcmp(one->data, other->data, one->length);
}

static int
compare_twins(const ListCell *one, const ListCell *other)
{
	int order = compare_contents(lfirst(one), lfirst(other));

	return order ? order : compare_arrivals(one, other);
}

/* Filters may overlap, so a log can be in two answers. In one, it may be a true twin. */
static void
drop_repetitions(FetchedBlock *block)
{
	const Log *last = NULL;
	int kept = 0;
	ListCell *cell;

	list_sort(block->logs, compare_twins);
	foreach (cell, block->logs)
	{
		Log *log = lfirst(cell);

		if (last == NULL || compare_contents(last, log) != 0)
		{
			block->needs_opinion |= last != NULL && last->answer != log->answer &&
									compare_indexes(last, log) == 0;
			last = lfirst(list_nth_cell(block->logs, kept++)) = log;
		}
		else if (last->answer == log->answer)
			block->needs_opinion = true;
	}
	block->logs = list_truncate(block->logs, kept);
}

static bool
transactions_share_an_index(List *logs)
{
	for (int i = 1; i < list_length(logs); i++)
	{
		const Log *one = list_nth(logs, i - 1);
		const Log *other = list_nth(logs, i);

		if (one->transaction_index == other->transaction_index &&
			memcmp(one->transaction_hash, other->transaction_hash, ABI_WORD) != 0)
			return true;
	}
	return false;
}

static bool
is_ascending(List *logs)
{
	for (int i = 1; i < list_length(logs); i++)
		if (compare_indexes(list_nth(logs, i - 1), list_nth(logs, i)) >= 0)
			return false;
	return true;
}

void
block_put_in_order(FetchedBlock *block)
{
	block->is_in_order = block->is_in_order || is_ascending(block->logs);
	if (block->is_in_order)
		return;
	drop_repetitions(block);
	list_sort(block->logs, compare_places);
	if (transactions_share_an_index(block->logs))
		list_sort(block->logs, compare_arrivals);
	block->is_in_order = true;
}

static int
compare_transactions(const void *one, const void *other)
{
	return memcmp(((Log *) lfirst((const ListCell *) one))->transaction_hash,
				  ((Log *) lfirst((const ListCell *) other))->transaction_hash, ABI_WORD);
}

/* Those of its receipts, in order. Some chains have more, of no transaction with one. */
void
block_take_all_logs(FetchedBlock *block, List *logs)
{
	List *sorted = list_copy(logs);
	ListCell *cell;

	if (sorted != NIL)
		qsort(sorted->elements, list_length(sorted), sizeof(ListCell),
			  compare_transactions);
	foreach (cell, block->logs)
		if (sorted == NIL || bsearch(cell, sorted->elements, list_length(sorted),
									 sizeof(ListCell), compare_transactions) == NULL)
			logs = lappend(logs, lfirst(cell));
	block->logs = logs;
	block->is_in_order = block->has_receipts = true;
	block->needs_opinion = false;
}
