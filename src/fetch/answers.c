/*
 * answers.c
 *	  Read the answers to a fetch's round, and tell those that cannot be believed.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "fetch/answers.h"
#include "fetch/bitcoin.h"
#include "fetch/parts.h"
#include "fetch/readings.h"
#include "node/protocol/common.h"

/* No node cuts its answers shorter than this. */
#define FEWEST_IN_A_CUT 10

#define HABIT_LASTS_MS (10 * 60 * 1000)

/* Of the next call of the round. */
void
add_purpose(Fetch *fetch, Purpose purpose)
{
	Purpose *kept = palloc(sizeof(Purpose));

	*kept = purpose;
	fetch->purposes = lappend(fetch->purposes, kept);
}

/* Only the first failure counts. */
void
fetch_fail(Fetch *fetch, FetchFailure failure, const char *why)
{
	if (fetch->failure != FETCH_SOUND)
		return;
	fetch->failure = failure;
	fetch->why = MemoryContextStrdup(fetch->context, why);
}

void
fetch_fail_on_conflict(Fetch *fetch, const char *why)
{
	fetch->has_conflict |= fetch->failure == FETCH_SOUND;
	fetch_fail(fetch, FETCH_WRONG, why);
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
		fetch_fail_on_conflict(fetch, OTHER_BRANCH);
}

/* Nethermind marks a result that it has cut short. */
static bool
is_marked_incomplete(const RpcCall *call)
{
	char *status = json_string(json_field(call->answer, "_streamStatus"));

	return status != NULL && strcmp(status, "complete") != 0;
}

/* False if the answer has no list of logs to read. */
static bool
has_logs(Fetch *fetch, const RpcCall *call, const Purpose *purpose)
{
	Source *source = fetch->source;

	if (is_marked_incomplete(call))
		fetch_fail(fetch, FETCH_REFUSED, "the node cut its answer short");
	else if (json_is(call->result, JSON_KIND_ARRAY))
	{
		source->gives_empty_list |= json_first(call->result) == NULL;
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
check_its_end(Fetch *fetch, const Purpose *purpose, FetchedBlock *first, FetchedBlock *last,
			  int count)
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
	last->needs_opinion = true;
}

static void
stop_asking_by_hash(Source *source)
{
	source->refuses_hashes_until =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), HABIT_LASTS_MS);
}

/* A node that does not know the filter by hash may answer as if there were none. */
static void
take_stray_log(Fetch *fetch, const Purpose *purpose, bool is_removed)
{
	if (purpose->height != NO_HEIGHT && !is_removed)
		stop_asking_by_hash(fetch->source);
	fetch_fail(
		fetch, FETCH_WRONG,
		"the node gave a log of a block that was not asked for, or that it has left");
}

static void
take_logs(Fetch *fetch, const RpcCall *call, const Purpose *purpose, int64 asked_to)
{
	int64 lowest = purpose->height == NO_HEIGHT ? fetch->from : purpose->height;
	int64 highest = purpose->height == NO_HEIGHT ? asked_to : purpose->height;
	FetchedBlock *first = NULL;
	FetchedBlock *last = NULL;
	int count = 0;

	if (!has_logs(fetch, call, purpose))
		return;
	fetch->answers++;
	fetch->lacks_witness |= !fetch->method.by_blocks && call->witness == NULL;
	for (const Json *json = json_first(call->result); json != NULL;
		 json = json->next, count++)
	{
		bool is_removed = json_is(json_field(json, "removed"), JSON_KIND_TRUE);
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
			take_stray_log(fetch, purpose, is_removed);
		else
			block_add_log(last, log, fetch->answers);
		if (fetch->failure != FETCH_SOUND)
			return;
	}
	fetch->most_logs = Max(fetch->most_logs, count);
	if (first != NULL && last != NULL)
		check_its_end(fetch, purpose, first, last, count);
}

static void
take_no_logs(Fetch *fetch, const RpcCall *call)
{
	fetch->has_null_answer = false;
	fetch->source->gives_null_for_none = says_null(call);
	fetch->source->gives_empty_list = json_is(call->result, JSON_KIND_ARRAY);
	if (!says_null(call))
		fetch_fail(fetch, FETCH_REFUSED, "eth_getLogs returned null");
}

/* A node that knows this hash may only have lacked the other, and then so might a range. */
static void
take_old_hash(Fetch *fetch, const RpcCall *call)
{
	if (call->failed)
		stop_asking_by_hash(fetch->source);
	fetch_fail(fetch, FETCH_REFUSED, fetch->refusal_by_hash);
}

static void
fail_if_unusable(Fetch *fetch, const Exam *exam, const char *why)
{
	if (exam->is_of_other_branch)
		fetch_fail_on_conflict(fetch, why);
	else if (why != NULL)
		fetch_fail(fetch, FETCH_WRONG, why);
}

/* With the last of its calls. */
static void
take_exam(Fetch *fetch, const Purpose *purpose)
{
	if (purpose->calls != NIL)
		fail_if_unusable(
			fetch, purpose->exam,
			exam_take(purpose->exam, purpose->calls, fetch->rules, fetch->source));
}

static void
take_time(Fetch *fetch, const RpcCall *call, FetchedBlock *block)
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
		case ASKS_EXAM:
			take_exam(fetch, purpose);
			break;
		case ASKS_TIME:
			take_time(fetch, call, purpose->block);
			break;
		case ASKS_CONTENTS:
			fail_if_unusable(fetch, purpose->exam,
							 exam_take_contents(purpose->exam, call, fetch->rules));
			break;
		case ASKS_FLAT_TRACES:
		case ASKS_NESTED_TRACES:
			take_traces(fetch, call, purpose);
			break;
		case ASKS_READING:
			take_reading(fetch, call, purpose);
			break;
		case ASKS_BITCOIN_HASH:
			take_bitcoin_hash(fetch, call, purpose->exam);
			break;
		case ASKS_BITCOIN_BLOCK:
			take_bitcoin_block(fetch, call, purpose->exam);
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

	Assert(list_length(client->calls) == list_length(fetch->purposes));
	for (int i = 0; i < list_length(client->calls) && fetch->failure == FETCH_SOUND; i++)
	{
		const RpcCall *call = list_nth(client->calls, i);
		const RpcCall *witness = call->witness ? call->witness : client->witness;

		if (witness != checked && witness != NULL)
			(is_bitcoin(fetch->rules->settings) ? take_bitcoin_witness
												: check_witness)(fetch, checked = witness);
		if (fetch->failure == FETCH_SOUND)
			take_answer(fetch, call, list_nth(fetch->purposes, i), asked_to);
	}
	if (((Purpose *) linitial(fetch->purposes))->question == ASKS_LOGS ||
		fetch->method.by_blocks || needs_have_wish(fetch->needs))
		fetch->bytes += client->bytes;
	if (fetch->to < asked_to)
		fetch->has_asked_end = false;
}

/* A gateway may fail a whole request for its receipts or traces. False if it had others. */
bool
take_lack_of_receipts(Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->client->calls)
		if (!((RpcCall *) lfirst(cell))->optional)
			return false;
	foreach (cell, fetch->client->calls)
	{
		RpcCall *call = lfirst(cell);

		*call = (RpcCall){call->method, .answered = true, .failed = true,
						  .error_words = fetch->client->failure};
		take_answer(fetch, call, list_nth(fetch->purposes, foreach_current_index(cell)),
					fetch->to);
	}
	return true;
}
