/*
 * fetch.c
 *	  One range of blocks, and the rounds of calls that get what is needed of it.
 *
 * Each round asks for the first of these that is lacking: the meaning of an odd answer;
 * the proof of each block; the logs of those that have none; the checks on those logs;
 * other parts of blocks; contracts' state; the times of blocks and the header at the end.
 * A fetch that is done goes on if its needs grow. A fetch of no blocks only gets the
 * header below it.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "fetch/answers.h"
#include "fetch/bitcoin.h"
#include "fetch/checks.h"
#include "fetch/parts.h"
#include "fetch/readings.h"
#include "fetch/shape.h"
#include "node/protocol/common.h"

#define BY_NUMBER "eth_getBlockByNumber"
#define GET_LOGS "eth_getLogs"

/* Headers come with the hashes of their transactions. */
#define HEADERS_IN_A_ROUND 50

/* Receipts take a few kilobytes each. */
#define RECEIPTS_IN_A_ROUND 1000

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

	*fetch = (Fetch){context, from, to, .caught_at = NO_HEIGHT};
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
	add_purpose(fetch, purpose);
	return strcmp(method, BY_NUMBER) == 0 ? rpc_add(calls, method, params)
										  : rpc_add_for_arrays(calls, method, params);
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
	List *open = open_exams(fetch);
	List *calls = NIL;
	List *filters;
	ListCell *filter;
	ListCell *cell;

	if (fetch->method.by_blocks && open == NIL)
		return NIL;
	filters = needs_as_filters(fetch->needs, fetch->shape.merging,
							   fetch->shape.most_addresses, fetch->to);
	foreach (filter, filters)
	{
		if (!fetch->method.by_hash)
			calls = add_call(fetch, calls, GET_LOGS,
							 range_params(fetch->from, fetch->to, lfirst(filter)),
							 (Purpose){ASKS_LOGS, NO_HEIGHT});
		foreach (cell, fetch->method.by_hash ? open : NIL)
		{
			const Exam *exam = lfirst(cell);

			calls =
				add_call(fetch, calls, GET_LOGS, hash_params(exam->header, lfirst(filter)),
						 (Purpose){ASKS_LOGS, exam->height});
		}
	}

	/* Asking for the last header along with the logs saves a round. */
	if (calls != NIL && !fetch->has_asked_end && !fetch->method.by_blocks &&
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

/* Compare each new block with lineage, and take its time from there. */
static void
settle_blocks(Fetch *fetch, const Chain *chain)
{
	ListCell *cell;

	while (fetch->blocks != NIL &&
		   ((FetchedBlock *) llast(fetch->blocks))->height > fetch->to)
		fetch->blocks = list_delete_last(fetch->blocks);
	foreach (cell, fetch->blocks)
	{
		FetchedBlock *block = lfirst(cell);
		const Header *recorded =
			block->is_in_order ? NULL : canonical_at(chain, block->height);
		const Exam *exam = exam_at(fetch, block->height);

		block_put_in_order(block);
		if (recorded == NULL && exam != NULL)
			recorded = exam->header;
		if (recorded == NULL && fetch->end != NULL && fetch->end->height == block->height)
			recorded = fetch->end;
		if (recorded != NULL && !block_is_of(block, recorded))
			fetch_fail_on_conflict(fetch, OTHER_BLOCK);
		if (recorded != NULL && recorded->has_time && block->needs_time)
		{
			block->time = recorded->time;
			block->has_time = true;
			block->needs_time = false;
		}
	}
}

/* The calls of exams that are at the same stage, as many as fit in a round. */
static List *
ask_for_exams(Fetch *fetch)
{
	List *exams = fetch->search.exam ? list_make1(fetch->search.exam) : fetch->exams;
	const Exam *first = NULL;
	List *calls = NIL;
	int weight = 0;
	ListCell *cell;

	foreach (cell, fetch->failure == FETCH_SOUND ? exams : NIL)
	{
		Exam *exam = lfirst(cell);
		List *own;

		if (!exam_is_asking(exam) || (first != NULL && exam->stage != first->stage))
			continue;
		weight += exam_weight(exam);
		if (first != NULL && weight > RECEIPTS_IN_A_ROUND)
			break;
		first = first ? first : exam;
		own = exam_calls(exam);
		for (int i = 1; i <= list_length(own); i++)
			add_purpose(fetch, (Purpose){ASKS_EXAM, exam->height, NULL, exam,
										 i == list_length(own) ? own : NIL});
		calls = list_concat(calls, own);
	}
	return calls;
}

/* Exams that the checks add must outlast the round. Returns their calls. */
static List *
run_checks(Fetch *fetch, void (*checks)(Fetch *fetch))
{
	MemoryContext round = MemoryContextSwitchTo(fetch->context);

	checks(fetch);
	MemoryContextSwitchTo(round);
	return ask_for_exams(fetch);
}

/* By number, so that the node also says whether the block is canonical. */
static List *
ask_lacking_times(Fetch *fetch)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, fetch->blocks)
	{
		FetchedBlock *block = lfirst(cell);

		if (block->needs_time && list_length(calls) < HEADERS_IN_A_ROUND &&
			block_is_needed(fetch->needs, block))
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
		if (block_is_needed(fetch->needs, list_nth(fetch->blocks, i)))
			return ((FetchedBlock *) list_nth(fetch->blocks, i))->height;
	return NO_HEIGHT;
}

/* A batch must end at a block whose header is known. A log is no evidence of one. */
static List *
ask_lacking_end(Fetch *fetch, const Chain *chain, List *calls)
{
	int64 needed = highest_needed(fetch);
	Header *recorded = canonical_at_or_below(chain, fetch->to);
	const Exam *last = exam_at(fetch, fetch->to);

	if (fetch->method.by_blocks && fetch->end == NULL && last != NULL)
		fetch->end = last->header;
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

	end_if_large(fetch);
	if (calls == NIL)
		calls = run_checks(fetch, prove_blocks);
	if (calls == NIL && fetch->failure == FETCH_SOUND)
		calls = ask_lacking_logs(fetch, chain);
	if (calls != NIL || fetch->failure != FETCH_SOUND)
		return calls;
	settle_blocks(fetch, chain);
	calls = run_checks(fetch, check_logs);
	if (calls != NIL || fetch->failure != FETCH_SOUND)
		return calls;
	calls = run_checks(fetch, want_parts);
	if (calls == NIL && fetch->failure == FETCH_SOUND)
		calls = ask_lacking_parts(fetch);
	if (calls == NIL && fetch->failure == FETCH_SOUND)
		calls = ask_lacking_readings(fetch);
	if (calls != NIL)
		return calls;
	settle_blocks(fetch, chain);
	if (fetch->failure != FETCH_SOUND)
		return NIL;
	calls = ask_lacking_end(fetch, chain, ask_lacking_times(fetch));
	if (calls == NIL && fetch->end == NULL && highest_needed(fetch) != NO_HEIGHT)
		fetch_fail(fetch, FETCH_WRONG, "the node gave logs of a block, and not its header");
	return calls;
}

/* Receipts need no witness: they are proved, or later rounds have one. */
static RpcCall *
witness_for(const Fetch *fetch)
{
	const Exam *exam = ((Purpose *) linitial(fetch->purposes))->exam;

	if (is_bitcoin(fetch->rules->settings))
		return bitcoin_witness(fetch);
	if (exam != NULL && exam->stage != STAGE_ALL_LOGS && exam->header != NULL &&
		(exam->header->status == STATUS_CANONICAL || exam->stage == STAGE_RECEIPTS))
		return NULL;
	return linitial(rpc_add(NIL, BY_NUMBER, header_params(fetch->anchor->height)));
}

static size_t
room_for_round(const Fetch *fetch)
{
	Question question = ((Purpose *) linitial(fetch->purposes))->question;

	if (question == ASKS_READING)
		return room_for_readings(fetch);
	return question == ASKS_LOGS || needs_have_wish(fetch->needs) ? fetch->most_bytes : 0;
}

static void
start_round(Fetch *fetch, const Chain *chain)
{
	MemoryContext caller = CurrentMemoryContext;
	List *calls;

	Assert(fetch->client == NULL && fetch->round_context == NULL);
	fetch->round_context =
		AllocSetContextCreate(fetch->context, "reorg_guard round", ALLOCSET_DEFAULT_SIZES);
	fetch->purposes = NIL;
	MemoryContextSwitchTo(fetch->round_context);
	calls = is_bitcoin(fetch->rules->settings) ? bitcoin_calls(fetch, chain)
											   : next_calls(fetch, chain);
	fetch->is_done = calls == NIL && fetch->failure == FETCH_SOUND;
	if (calls != NIL)
	{
		fetch->asked_at = GetCurrentTimestamp();
		fetch->client = source_lend_client(fetch->source);
		fetch->client->most_bytes = room_for_round(fetch);
		rpc_send(fetch->client, calls, witness_for(fetch));
	}
	MemoryContextSwitchTo(caller);
	if (calls == NIL)
		end_round(fetch);
}

/* Once its source, its shape and its anchor are set. Called in a transaction. */
void
fetch_begin(Fetch *fetch, const Chain *chain)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);

	fetch->source->probes += fetch->shape.is_probe;
	if (fetch->method.by_blocks && !is_bitcoin(fetch->rules->settings))
		examine_each_block(fetch, chain);
	MemoryContextSwitchTo(caller);
	start_round(fetch, chain);
}

/* Forget its answers, and put the same questions to another source. */
void
fetch_again(Fetch *fetch, Source *source, const Chain *chain)
{
	ListCell *cell;

	Assert(fetch->client == NULL);
	foreach (cell, fetch->needs)
		((Need *) lfirst(cell))->asked = 0;
	fetch->source = source;
	fit_addresses(&fetch->shape, source, fetch->needs);
	fetch->method.by_hash &= GetCurrentTimestamp() >= source->refuses_hashes_until;
	fetch->method.samples = fetch->is_vouched = fetch->has_asked_end = false;
	fetch->blocks = fetch->exams = NIL;
	fetch->end = NULL;
	fetch->answers = fetch->most_logs = 0;
	fetch->bytes = 0;
	fetch_begin(fetch, chain);
}

static void
take_failure(Fetch *fetch, RpcProgress progress)
{
	const RpcClient *client = fetch->client;

	if (progress == RPC_THROTTLED || client->over_rate)
		source_note_throttled(fetch->source, client);
	else if ((client->too_large && ask_fewer_readings(fetch)) ||
			 (client->retry_after == 0 &&
			  !(client->too_large && needs_have_wish(fetch->needs)) &&
			  take_lack_of_receipts(fetch)))
		return;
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
