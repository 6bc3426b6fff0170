/*
 * answers.c
 *	  Read the answers to a piece's round, and tell those that cannot be believed.
 */
#include "postgres.h"

#include "events/answers.h"
#include "node/protocol/common.h"

/* A node that cuts its answer short, and does not say so, does it at a round number. */
#define ROUND_NUMBER 1000

#define NOT_REACHED "the node that answered has not reached that block"

/* Nethermind marks a result that it has cut short. */
static bool
is_marked_incomplete(const RpcCall *call)
{
	char *status = json_string(json_field(call->answer, "_streamStatus"));

	return status != NULL && strcmp(status, "complete") != 0;
}

static bool
was_asked_for(const Piece *piece, const Purpose *purpose, const Log *log)
{
	if (purpose->block != NULL)
		return log->height == purpose->block->height && !log->is_removed;
	return log->height >= piece->from && log->height <= piece->to;
}

static bool
is_of_its_event(const Log *log)
{
	return !log->is_removed && log->height >= log->feed->start_height &&
		   filter_matches_topics(&log->feed->filter, log->topics, log->topic_count);
}

/* "complete_to" is lowered if the answer may lack the logs above some height. */
static const char *
take_logs(Piece *piece, const RpcCall *call, const Purpose *purpose, int64 *complete_to)
{
	Feed *feed = purpose->feed;
	const Json *last = NULL;
	int64 highest = NO_HEIGHT;
	int count = 0;

	if (!json_is(call->result, JSON_TOKEN_ARRAY_START))
		return rpc_call_failure(call);
	if (is_marked_incomplete(call))
		return "the node cut its answer short";

	for (const Json *json = call->result->first; json != NULL; json = json->next, count++)
	{
		Log *log = log_from_json(json, feed);

		if (log == NULL)
			return "eth_getLogs returned a malformed log";
		if (!was_asked_for(piece, purpose, log))
			return "the node gave a log of a block that was not asked for, or that it has "
				   "left";
		last = log->height > highest ? json : last;
		highest = Max(highest, log->height);

		if (is_of_its_event(log) &&
			(feed->inner_factory != NULL || log_is_of_its_contracts(log)))
			piece->logs = lappend(piece->logs, log);
		else
			pfree(log);
	}
	if (count == 0 || count % ROUND_NUMBER != 0)
		return NULL;

	/* Its last block is asked for again, unless nothing was asked for before that one. */
	if (purpose->block == NULL)
		*complete_to = Min(*complete_to, Max(highest - 1, piece->from));
	if (purpose->block != NULL || highest == piece->from)
		piece->doubted = lappend(piece->doubted, log_header(log_from_json(last, feed)));
	return NULL;
}

static int
count_wanted_logs(const Json *receipt, List *feeds)
{
	int count = 0;
	ListCell *cell;

	for (const Json *json = json_first(json_field(receipt, "logs")); json;
		 json = json->next)
		foreach (cell, feeds)
		{
			Log *log = log_from_json(json, lfirst(cell));

			if (log == NULL)
				continue;
			count += is_of_its_event(log) && log_is_of_its_contracts(log);
			pfree(log);
		}
	return count;
}

/*
 * A node that refuses them leaves no way to tell a cap from a block with just so many logs.
 */
static const char *
check_receipts(Piece *piece, const RpcCall *call, const Purpose *purpose)
{
	int lacking = 0;
	ListCell *cell;

	if (!call->failed && !json_is(call->result, JSON_TOKEN_ARRAY_START))
		return rpc_call_failure(call);
	for (const Json *receipt = json_first(call->result); receipt; receipt = receipt->next)
		lacking += count_wanted_logs(receipt, purpose->feeds);
	foreach (cell, piece->logs)
		lacking -= ((Log *) lfirst(cell))->height == purpose->block->height;
	piece->doubted = list_delete_last(piece->doubted);
	return lacking > 0 ? "the node left out logs that the block's receipts have" : NULL;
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

static const char *
check_reached(const Piece *piece, const RpcCall *call)
{
	int64 reached = json_count(call->result);

	return reached >= 0 && reached < piece->to ? NOT_REACHED : NULL;
}

static const char *
check_anchor(const Piece *piece, const RpcCall *call)
{
	Header *header = answered_block(call, piece->anchor->height);

	if (header == NULL)
		return call->failed || call->result ? rpc_call_failure(call) : NOT_REACHED;
	return keys_equal(header->hash.key, piece->anchor->hash.key)
			   ? NULL
			   : "the node is on another branch than the recorded chain";
}

static const char *
take_time(Piece *piece, const RpcCall *call, const Purpose *purpose)
{
	Header *header =
		answered_block(call, ((Log *) list_nth(piece->logs, purpose->first_log))->height);

	if (header == NULL)
		return rpc_call_failure(call);
	for (int i = purpose->first_log; i < list_length(piece->logs); i++)
	{
		Log *log = list_nth(piece->logs, i);

		if (log->height != header->height)
			break;
		log->time = header->time;
		log->has_time = header->has_time;
		log->needs_time = false;
	}
	return NULL;
}

static const char *
take_answer(Piece *piece, const RpcCall *call, const Purpose *purpose, int64 *complete_to)
{
	switch (purpose->question)
	{
		case ASKS_LOGS:
			return take_logs(piece, call, purpose, complete_to);
		case ASKS_HEIGHT:
			return check_reached(piece, call);
		case ASKS_ANCHOR:
			return check_anchor(piece, call);
		case ASKS_END:
			piece->end = answered_block(call, piece->to);
			return piece->end ? NULL : rpc_call_failure(call);
		case ASKS_RECEIPTS:
			return check_receipts(piece, call, purpose);
		case ASKS_TIME:
			return take_time(piece, call, purpose);
	}
	pg_unreachable();
}

/*
 * Read a round's answers. Returns what is wrong with them, or NULL. The piece may end lower
 * afterwards, and the rest must then be asked for again.
 */
const char *
piece_take_answers(Piece *piece)
{
	MemoryContext caller = MemoryContextSwitchTo(piece->context);
	List *calls = piece->client->calls;
	const char *failure = NULL;
	int64 complete_to = piece->to;

	for (int i = 0; i < list_length(calls) && failure == NULL; i++)
		failure = take_answer(piece, list_nth(calls, i), list_nth(piece->purposes, i),
							  &complete_to);
	if (((Purpose *) linitial(piece->purposes))->question == ASKS_LOGS)
		piece->bytes += piece->client->bytes;
	MemoryContextSwitchTo(caller);

	if (failure == NULL)
		piece->to = complete_to;
	piece_end_round(piece);
	return failure ? pstrdup(failure) : NULL;
}
