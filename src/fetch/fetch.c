/*
 * fetch.c
 *	  One range of blocks, and the rounds of calls that get what is needed of it.
 *
 * Each round asks for the first of these that is lacking: logs; the meaning of an odd
 * answer; the receipts of a block whose logs are in doubt; the times of blocks and the
 * header at the end. A fetch that is done goes on if its needs grow. A fetch of no blocks
 * only gets the header below it.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "fetch/answers.h"
#include "node/protocol/common.h"

#define BY_NUMBER "eth_getBlockByNumber"
#define GET_LOGS "eth_getLogs"

/* Headers come with the hashes of their transactions. */
#define HEADERS_IN_A_ROUND 50

/* No event has this signature. */
#define NO_LOGS_FILTER \
	"\"topics\":[\"0xffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff\"]"

/* Any longer, and another endpoint may be quicker. */
#define LONGEST_PAUSE_SECONDS 1

Fetch *
fetch_create(MemoryContext parent, int64 from, int64 to)
{
	MemoryContext context =
		AllocSetContextCreate(parent, "reorg_guard fetch", ALLOCSET_DEFAULT_SIZES);
	Fetch *fetch = MemoryContextAlloc(context, sizeof(Fetch));

	*fetch = (Fetch){context, from, to};
	return fetch;
}

static void
set_paused(Fetch *fetch, bool is_paused)
{
	int change = is_paused - fetch->is_paused;

	fetch->source->paused += change;
	fetch->source->requests -= change;
	fetch->is_paused = is_paused;
}

static void
end_round(Fetch *fetch)
{
	if (fetch->client != NULL)
	{
		set_paused(fetch, false);
		source_take_back(fetch->source, fetch->client);
	}
	if (fetch->round_context != NULL)
		MemoryContextDelete(fetch->round_context);
	fetch->client = NULL;
	fetch->round_context = NULL;
}

static void
end_probe(Fetch *fetch)
{
	if (fetch->shape.is_probe)
		fetch->source->probes--;
	fetch->shape.is_probe = false;
}

void
fetch_free(Fetch *fetch)
{
	end_round(fetch);
	end_probe(fetch);
	MemoryContextDelete(fetch->context);
}

void
fetch_forget_needs(Fetch *fetch, const void *owner)
{
	ListCell *cell;

	foreach (cell, fetch->needs)
		if (((Need *) lfirst(cell))->owner == owner)
			fetch->needs = foreach_delete_current(fetch->needs, cell);
}

static List *
add_call(Fetch *fetch, List *calls, const char *method, const char *params, Purpose purpose)
{
	Purpose *kept = palloc(sizeof(Purpose));

	*kept = purpose;
	fetch->purposes = lappend(fetch->purposes, kept);
	calls = rpc_add(calls, method, params);
	((RpcCall *) llast(calls))->reads_arrays = strcmp(method, BY_NUMBER) != 0;
	((RpcCall *) llast(calls))->optional = purpose.question == ASKS_RECEIPTS;
	return calls;
}

static char *
header_params(int64 height)
{
	return psprintf("[\"0x%llx\",false]", (unsigned long long) height);
}

static char *
range_params(int64 from, int64 to, const char *filter)
{
	return psprintf("[{\"fromBlock\":\"0x%llx\",\"toBlock\":\"0x%llx\",%s}]",
					(unsigned long long) from, (unsigned long long) to, filter);
}

static char *
hash_params(const Header *header, const char *filter)
{
	return psprintf("[{\"blockHash\":\"0x%s\",%s}]", hex_digits_of_hash(header->hash.text),
					filter);
}

static List *
ask_end(Fetch *fetch, List *calls, int64 height)
{
	fetch->has_asked_end = true;
	return add_call(fetch, calls, BY_NUMBER, header_params(height),
					(Purpose){ASKS_END, height});
}

static List *
ask_lacking_logs(Fetch *fetch, const Chain *chain)
{
	List *filters = needs_as_filters(fetch->needs, fetch->shape.merging,
									 fetch->shape.most_addresses, fetch->to);
	List *calls = NIL;
	ListCell *filter;
	ListCell *cell;

	foreach (filter, filters)
	{
		if (fetch->headers == NIL)
			calls = add_call(fetch, calls, GET_LOGS,
							 range_params(fetch->from, fetch->to, lfirst(filter)),
							 (Purpose){ASKS_LOGS, NO_HEIGHT});
		foreach (cell, fetch->headers)
			calls =
				add_call(fetch, calls, GET_LOGS, hash_params(lfirst(cell), lfirst(filter)),
						 (Purpose){ASKS_LOGS, ((Header *) lfirst(cell))->height});
	}

	/* It saves a round. */
	if (calls != NIL && !fetch->has_asked_end &&
		(fetch->wants_end || fetch->shape.logs > 0) &&
		canonical_at(chain, fetch->to) == NULL)
		calls = ask_end(fetch, calls, fetch->to);
	return calls;
}

static List *
ask_about_habits(Fetch *fetch)
{
	if (fetch->refusal_by_hash != NULL)
		return add_call(fetch, NIL, GET_LOGS,
						hash_params(fetch->old_header, NO_LOGS_FILTER),
						(Purpose){ASKS_OLD_HASH});
	if (fetch->has_null_answer)
		return add_call(fetch, NIL, GET_LOGS,
						range_params(fetch->from, fetch->from, NO_LOGS_FILTER),
						(Purpose){ASKS_NO_LOGS});
	return NIL;
}

static bool
is_needed(const Fetch *fetch, const Block *block)
{
	ListCell *cell;

	foreach (cell, block->logs)
		if (needs_match(fetch->needs, lfirst(cell), block->height))
			return true;
	return false;
}

/* Compare each new block with lineage, and take its time from there. */
static void
settle_blocks(Fetch *fetch, const Chain *chain)
{
	ListCell *cell;

	while (fetch->blocks != NIL && ((Block *) llast(fetch->blocks))->height > fetch->to)
		fetch->blocks = list_delete_last(fetch->blocks);
	foreach (cell, fetch->blocks)
	{
		Block *block = lfirst(cell);
		const Header *recorded =
			block->is_in_order ? NULL : canonical_at(chain, block->height);

		block_put_in_order(block);
		if (recorded == NULL && fetch->end != NULL && fetch->end->height == block->height)
			recorded = fetch->end;
		if (recorded != NULL && !block_is_of(block, recorded))
			fetch_fail(fetch, FETCH_WRONG, OTHER_BLOCK);
		if (recorded != NULL && recorded->has_time && block->needs_time)
		{
			block->time = recorded->time;
			block->has_time = true;
			block->needs_time = false;
		}
	}
}

/* Receipts are large, so a round takes those of one block. */
static List *
ask_doubted_receipts(Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->blocks)
	{
		Block *block = lfirst(cell);

		if (block->is_doubted && !block->has_receipts)
			return add_call(fetch, NIL, "eth_getBlockReceipts",
							psprintf("[\"%s\"]", block_hash(block).text),
							(Purpose){ASKS_RECEIPTS, block->height, block});
	}
	return NIL;
}

/* By number, so that the node also says whether the block is canonical. */
static List *
ask_lacking_times(Fetch *fetch)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, fetch->blocks)
	{
		Block *block = lfirst(cell);

		if (block->needs_time && list_length(calls) < HEADERS_IN_A_ROUND &&
			is_needed(fetch, block))
			calls = add_call(fetch, calls, BY_NUMBER, header_params(block->height),
							 (Purpose){ASKS_TIME, block->height, block});
	}
	return calls;
}

/* NO_HEIGHT if no block has a log that is needed. */
static int64
highest_needed(const Fetch *fetch)
{
	for (int i = list_length(fetch->blocks) - 1; i >= 0; i--)
		if (is_needed(fetch, list_nth(fetch->blocks, i)))
			return ((Block *) list_nth(fetch->blocks, i))->height;
	return NO_HEIGHT;
}

/* A batch must end at a block whose header is known. A log is no evidence of one. */
static List *
ask_lacking_end(Fetch *fetch, const Chain *chain, List *calls)
{
	int64 needed = highest_needed(fetch);
	Header *recorded = canonical_at_or_below(chain, fetch->to);

	if (fetch->end != NULL &&
		(fetch->end->height > fetch->to || fetch->end->height < needed))
		fetch->end = NULL;
	if (recorded != NULL && recorded->height >= Max(Min(fetch->from, fetch->to), needed) &&
		(fetch->end == NULL || recorded->height >= fetch->end->height))
	{
		MemoryContext caller = MemoryContextSwitchTo(fetch->context);

		fetch->end = header_copy(recorded);
		MemoryContextSwitchTo(caller);
	}
	if (fetch->end != NULL && (fetch->end->height == fetch->to || !fetch->wants_end))
		return calls;
	if (!fetch->has_asked_end && (fetch->wants_end || needed != NO_HEIGHT))
		return ask_end(fetch, calls, fetch->to);
	return fetch->end == NULL && needed != NO_HEIGHT && needed < fetch->to
			   ? ask_end(fetch, calls, needed)
			   : calls;
}

static List *
next_calls(Fetch *fetch, const Chain *chain)
{
	List *calls = ask_about_habits(fetch);

	if (calls == NIL)
		calls = ask_lacking_logs(fetch, chain);
	if (calls != NIL)
		return calls;
	settle_blocks(fetch, chain);
	if (fetch->failure != FETCH_SOUND)
		return NIL;
	calls = ask_doubted_receipts(fetch);
	if (calls == NIL)
		calls = ask_lacking_end(fetch, chain, ask_lacking_times(fetch));
	if (calls == NIL && fetch->end == NULL && highest_needed(fetch) != NO_HEIGHT)
		fetch_fail(fetch, FETCH_WRONG, "the node gave logs of a block, and not its header");
	return calls;
}

static void
start_round(Fetch *fetch, const Chain *chain)
{
	MemoryContext caller = CurrentMemoryContext;
	List *calls;

	fetch->round_context =
		AllocSetContextCreate(fetch->context, "reorg_guard round", ALLOCSET_DEFAULT_SIZES);
	fetch->purposes = NIL;
	MemoryContextSwitchTo(fetch->round_context);
	calls = next_calls(fetch, chain);
	fetch->is_done = calls == NIL && fetch->failure == FETCH_SOUND;
	if (calls != NIL)
	{
		bool is_for_logs = ((Purpose *) linitial(fetch->purposes))->question == ASKS_LOGS;

		fetch->asked_at = GetCurrentTimestamp();
		fetch->client = source_lend_client(fetch->source);
		fetch->client->most_bytes = is_for_logs ? fetch->most_bytes : 0;
		rpc_send(fetch->client, calls,
				 linitial(rpc_add(NIL, BY_NUMBER, header_params(fetch->anchor->height))));
	}
	MemoryContextSwitchTo(caller);
	if (calls == NIL)
		end_round(fetch);
}

/* Once its source, its shape and its anchor are set. Called in a transaction. */
void
fetch_begin(Fetch *fetch, const Chain *chain)
{
	fetch->source->probes += fetch->shape.is_probe;
	start_round(fetch, chain);
}

static void
take_failure(Fetch *fetch, RpcProgress progress)
{
	const RpcClient *client = fetch->client;

	if (progress == RPC_THROTTLED || client->over_rate)
		source_note_throttled(fetch->source, client);
	else if (!client->too_large)
		back_off_after_failure(&fetch->source->back_off, client->retry_after);

	if (progress == RPC_THROTTLED && client->retry_after <= LONGEST_PAUSE_SECONDS)
		set_paused(fetch, true);
	else
		fetch_fail(fetch,
				   client->too_large							  ? FETCH_TOO_LARGE
				   : client->over_rate || client->retry_after > 0 ? FETCH_THROTTLED
																  : FETCH_UNANSWERED,
				   client->failure);
}

/* False while the round goes on. */
static bool
finish_round(Fetch *fetch)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->round_context);
	RpcProgress progress;

	if (fetch->is_paused && source_may_resume(fetch->source))
	{
		set_paused(fetch, false);
		fetch->asked_at = GetCurrentTimestamp();
		rpc_resume(fetch->client);
	}
	progress = rpc_poll(fetch->client);
	MemoryContextSwitchTo(fetch->context);
	if (progress == RPC_DONE)
	{
		source_note_answer(fetch->source, fetch->asked_at);
		take_answers(fetch);
	}
	else if (progress != RPC_WAITING)
		take_failure(fetch, progress);
	MemoryContextSwitchTo(caller);

	if (progress == RPC_WAITING || fetch->is_paused)
		return false;
	end_round(fetch);
	return true;
}

/* Take the answers that have come, and ask for what is lacking. Called in a transaction. */
void
fetch_go_on(Fetch *fetch, const Chain *chain)
{
	if (fetch->client != NULL && !finish_round(fetch))
		return;
	if (fetch->failure == FETCH_SOUND)
		start_round(fetch, chain);
	if (fetch->client == NULL)
		end_probe(fetch);
}
