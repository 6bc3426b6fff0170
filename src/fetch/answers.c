/*
 * answers.c
 *	  Read the answers to a fetch's round, and tell those that cannot be believed.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "fetch/answers.h"
#include "node/protocol/common.h"

/* No node cuts its answers shorter than this. */
#define FEWEST_IN_A_CUT 10

#define HABIT_LASTS_MS (10 * 60 * 1000)

/* Only the first failure counts. */
void
fetch_fail(Fetch *fetch, FetchFailure failure, const char *why)
{
	if (fetch->failure != FETCH_SOUND)
		return;
	fetch->failure = failure;
	fetch->why = MemoryContextStrdup(fetch->context, why);
}

/* NULL unless the answer is a block at this height. */
static Header *
answered_block(const RpcCall *call, int64 height)
{
	const Json *block = call->result;
	Header *header =
		hex_header(&(Inquiry){0}, json_field(block, "number"), json_field(block, "hash"),
				   NULL, json_field(block, "timestamp"));

	return header != NULL && header->height == height ? header : NULL;
}

/* A node that lags answers with silence, and one on another branch with other blocks. */
static void
check_witness(Fetch *fetch, const RpcCall *witness)
{
	Header *header = answered_block(witness, fetch->anchor->height);

	if (header == NULL)
		fetch_fail(fetch, FETCH_WRONG,
				   witness->result ? rpc_call_failure(witness)
								   : "the node that answered has not reached that block");
	else if (!keys_equal(header->hash.key, fetch->anchor->hash.key))
		fetch_fail(fetch, FETCH_WRONG,
				   "the node is on another branch than the recorded chain");
}

/* Nethermind marks a result that it has cut short. */
static bool
is_marked_incomplete(const RpcCall *call)
{
	char *status = json_string(json_field(call->answer, "_streamStatus"));

	return status != NULL && strcmp(status, "complete") != 0;
}

static bool
says_null(const RpcCall *call)
{
	return !call->failed && call->result == NULL && json_has_field(call->answer, "result");
}

/* False if the answer has no list of logs to read. */
static bool
has_logs(Fetch *fetch, const RpcCall *call, const Purpose *purpose)
{
	Source *source = fetch->source;

	if (is_marked_incomplete(call))
		fetch_fail(fetch, FETCH_REFUSED, "the node cut its answer short");
	else if (json_is(call->result, JSON_TOKEN_ARRAY_START))
	{
		source->gives_empty_list |= call->result->first == NULL;
		return true;
	}
	else if (says_null(call) && !source->gives_empty_list)
		fetch->has_null_answer |= !source->gives_null_for_none;
	else if (purpose->height != NO_HEIGHT && fetch->old_header != NULL)
		fetch->refusal_by_hash = rpc_call_failure(call);
	else
		fetch_fail(fetch, FETCH_REFUSED, rpc_call_failure(call));
	return false;
}

/*
 * Some nodes stop at a number of logs, and do not say so. So an answer's last block counts
 * only if this node has given a longer answer. It is asked for again, or in its receipts.
 */
static void
doubt_its_end(Fetch *fetch, const Purpose *purpose, Block *first, Block *last, int count)
{
	Source *source = fetch->source;

	if (count < source->most_logs || count < FEWEST_IN_A_CUT)
		return;
	if (count == source->most_logs && first != last)
	{
		source->logs.served = count - 1;
		limit_refused(&source->logs, count);
	}
	source->most_logs = count;

	if (first->height > last->height)
		fetch_fail(fetch, FETCH_WRONG, "the node may have cut its answer short");
	else if (purpose->height == NO_HEIGHT)
		fetch->to = Min(fetch->to, Max(last->height - 1, fetch->from));
	last->is_doubted = true;
}

static void
take_logs(Fetch *fetch, const RpcCall *call, const Purpose *purpose, int64 asked_to)
{
	int64 lowest = purpose->height == NO_HEIGHT ? fetch->from : purpose->height;
	int64 highest = purpose->height == NO_HEIGHT ? asked_to : purpose->height;
	Block *first = NULL;
	Block *last = NULL;
	int count = 0;

	if (!has_logs(fetch, call, purpose))
		return;
	fetch->answers++;
	for (const Json *json = call->result->first; json != NULL; json = json->next, count++)
	{
		bool is_removed = json_is(json_field(json, "removed"), JSON_TOKEN_TRUE);
		Log *log;

		if (is_removed && purpose->height == NO_HEIGHT)
			continue;
		log = log_from_json(json);
		last = block_of_log(&fetch->blocks, json);
		first = first ? first : last;
		if (log == NULL || last == NULL)
			fetch_fail(
				fetch, FETCH_WRONG,
				"the node gave a malformed log, or logs of two blocks at one height");
		else if (is_removed || last->height < lowest || last->height > highest)
			fetch_fail(fetch, FETCH_WRONG,
					   "the node gave a log of a block that was not asked for, or that it "
					   "has left");
		else
			block_add_log(last, log, fetch->answers);
		if (fetch->failure != FETCH_SOUND)
			return;
	}
	fetch->most_logs = Max(fetch->most_logs, count);
	if (first != NULL && last != NULL)
		doubt_its_end(fetch, purpose, first, last, count);
}

static void
take_no_logs(Fetch *fetch, const RpcCall *call)
{
	fetch->has_null_answer = false;
	fetch->source->gives_null_for_none = says_null(call);
	fetch->source->gives_empty_list = json_is(call->result, JSON_TOKEN_ARRAY_START);
	if (!says_null(call))
		fetch_fail(fetch, FETCH_REFUSED, "eth_getLogs returned null");
}

/* A node that knows this hash may only have lacked the other, and then so might a range. */
static void
take_old_hash(Fetch *fetch, const RpcCall *call)
{
	if (call->failed)
		fetch->source->refuses_hashes_until =
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), HABIT_LASTS_MS);
	fetch_fail(fetch, FETCH_REFUSED, fetch->refusal_by_hash);
}

/* NIL unless they are receipts of this block, and have logs. */
static List *
logs_of_receipts(Block *block, const Json *receipts)
{
	List *logs = NIL;

	for (const Json *receipt = json_first(receipts); receipt; receipt = receipt->next)
		for (const Json *json = json_first(json_field(receipt, "logs")); json;
			 json = json->next)
		{
			List *blocks = list_make1(block);
			Log *log = log_from_json(json);

			if (log == NULL || block_of_log(&blocks, json) != block)
				return NIL;
			logs = lappend(logs, log);
			list_free(blocks);
		}
	return logs;
}

/* With a node that has none, there is no way to tell a cut from just so many logs. */
static void
take_receipts(Fetch *fetch, const RpcCall *call, Block *block)
{
	Source *source = fetch->source;
	List *logs = logs_of_receipts(block, call->result);

	if (logs != NIL)
	{
		source->gives_receipts = true;
		block_take_all_logs(block, logs);
	}
	else if (call->failed && call->error_code != RPC_METHOD_NOT_FOUND &&
			 (source->gives_receipts || ++source->receipt_failures < RECEIPT_TRIES))
		fetch_fail(fetch, FETCH_WRONG, rpc_call_failure(call));
	block->is_doubted = false;
}

static void
take_time(Fetch *fetch, const RpcCall *call, Block *block)
{
	Header *header = answered_block(call, block->height);

	if (header == NULL || !block_is_of(block, header))
	{
		fetch_fail(fetch, FETCH_WRONG, header ? OTHER_BLOCK : rpc_call_failure(call));
		return;
	}
	block->time = header->time;
	block->has_time = header->has_time;
	block->needs_time = false;
}

/* Null is no failure at first, since a chain may skip heights. */
static void
take_end(Fetch *fetch, const RpcCall *call, int64 height)
{
	fetch->end = answered_block(call, height);
	if (fetch->end == NULL && (!says_null(call) || height < fetch->to))
		fetch_fail(fetch, FETCH_WRONG, rpc_call_failure(call));
}

static void
take_answer(Fetch *fetch, const RpcCall *call, const Purpose *purpose, int64 asked_to)
{
	switch (purpose->question)
	{
		case ASKS_LOGS:
			take_logs(fetch, call, purpose, asked_to);
			break;
		case ASKS_NO_LOGS:
			take_no_logs(fetch, call);
			break;
		case ASKS_OLD_HASH:
			take_old_hash(fetch, call);
			break;
		case ASKS_END:
			take_end(fetch, call, purpose->height);
			break;
		case ASKS_RECEIPTS:
			take_receipts(fetch, call, purpose->block);
			break;
		case ASKS_TIME:
			take_time(fetch, call, purpose->block);
			break;
	}
}

/* Called in the fetch's memory context. */
void
take_answers(Fetch *fetch)
{
	const RpcClient *client = fetch->client;
	const RpcCall *checked = NULL;
	int64 asked_to = fetch->to;

	for (int i = 0; i < list_length(client->calls) && fetch->failure == FETCH_SOUND; i++)
	{
		const RpcCall *call = list_nth(client->calls, i);
		const RpcCall *witness = call->witness ? call->witness : client->witness;

		if (witness != checked)
			check_witness(fetch, checked = witness);
		if (fetch->failure == FETCH_SOUND)
			take_answer(fetch, call, list_nth(fetch->purposes, i), asked_to);
	}
	if (((Purpose *) linitial(fetch->purposes))->question == ASKS_LOGS)
		fetch->bytes += client->bytes;
	if (fetch->to < asked_to)
		fetch->has_asked_end = false;
}
