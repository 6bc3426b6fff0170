/*
 * parts.c
 *	  Get what tables need of blocks besides their logs.
 *
 * What a table needs may depend on what it has seen, so this is gone through until
 * nothing is lacking. Each block's exam keeps its parts, and gets and proves its receipts.
 */
#include "postgres.h"

#include "fetch/checks.h"
#include "fetch/parts.h"
#include "fetch/traces.h"
#include "node/protocol/common.h"

#define BLOCKS_IN_A_ROUND 64

/* Once its replies add up to this, a range ends where it has got to. */
#define ENOUGH_BYTES (16 * MEGABYTE)

void
end_if_large(Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->bytes > ENOUGH_BYTES ? fetch->exams : NIL)
	{
		const Exam *exam = lfirst(cell);

		if (exam->height > fetch->from && exam->height <= fetch->to && exam->wanted != 0 &&
			exam->contents.parts == 0)
		{
			fetch->to = exam->height - 1;
			fetch->has_asked_end = false;
		}
	}
}

static void
require_receipts(Fetch *fetch, const Exam *exam)
{
	const Contents *contents = &exam->contents;
	bool has_all = contents->parts & PART_RECEIPTS;

	for (int i = 0; contents->transactions && i < contents->transaction_count && has_all;
		 i++)
		has_all = contents_receipt(contents, i, contents->transactions[i].hash) != NULL ||
				  memcmp(contents->transactions[i].hash, exam->commitment.state_sync,
						 ABI_WORD) == 0;
	if (!has_all)
		fetch_fail(fetch, FETCH_UNABLE,
				   psprintf("it gives no receipts of the transactions of block %lld",
							(long long) exam->height));
}

static void
want_parts_of(Fetch *fetch, FetchedBlock *block)
{
	int parts = parts_of_block(fetch->needs, block);
	Exam *exam = parts != 0 ? add_exam(fetch, block->height) : NULL;

	if (exam == NULL)
		return;
	block->contents = &exam->contents;
	exam->wanted |= parts;
	if (!(parts & PART_RECEIPTS))
		return;
	exam->contents.needs_receipts = true;
	if (exam->stage == STAGE_DONE)
	{
		if (exam->commitment.transactions != 0)
			require_receipts(fetch, exam);
		return;
	}
	exam->is_opinion = true;
	exam_begin(exam, fetch->source, true);
}

/* Once its logs are settled. It may set exams going. */
void
want_parts(Fetch *fetch)
{
	ListCell *cell;

	if (!needs_have_wish(fetch->needs))
		return;
	foreach (cell, fetch->exams)
	{
		Exam *exam = lfirst(cell);
		FetchedBlock *block = exam->header && exam->wanted != 0
								  ? block_of_header(&fetch->blocks, exam->header)
								  : NULL;

		if (block != NULL)
			block->contents = &exam->contents;
		else if (exam->header && exam->wanted != 0)
			fetch_fail(fetch, FETCH_WRONG, OTHER_BLOCK);
	}
	foreach (cell, fetch->blocks)
		want_parts_of(fetch, lfirst(cell));
}

/* The form that its node has last given comes first. */
static bool
asks_nested(const Fetch *fetch, const Exam *exam)
{
	if (rules_mint_by_rewards(fetch->rules))
		return false;
	return exam->trace_failure ? !exam->lacks_nested_traces : fetch->source->nests_traces;
}

static List *
ask_traces(Fetch *fetch, List *calls, Exam *exam)
{
	bool is_nested = asks_nested(fetch, exam);

	add_purpose(fetch, (Purpose){is_nested ? ASKS_NESTED_TRACES : ASKS_FLAT_TRACES,
								 exam->height, NULL, exam});
	calls =
		is_nested
			? rpc_add_optional(calls, "debug_traceBlockByHash",
							   psprintf("[\"0x%s\",{\"tracer\":\"callTracer\"}]",
										hex_digits_of_hash(exam->header->hash.text)))
			: rpc_add_optional(calls, "trace_block",
							   psprintf("[\"0x%llx\"]", (unsigned long long) exam->height));
	((RpcCall *) llast(calls))->reads_arrays = true;
	return calls;
}

/* The parts that exams do not ask for themselves: transactions and traces. */
List *
ask_lacking_parts(Fetch *fetch)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, fetch->exams)
	{
		Exam *exam = lfirst(cell);
		int lacking = exam->header ? exam->wanted & ~exam->contents.parts : 0;

		if (lacking & (PART_HEADER | PART_TRANSACTIONS))
		{
			add_purpose(fetch, (Purpose){ASKS_CONTENTS, exam->height, NULL, exam});
			calls = exam_add_block_call(exam, calls);
		}
		else if (lacking & PART_TRACES)
			calls = ask_traces(fetch, calls, exam);
		if (list_length(calls) == BLOCKS_IN_A_ROUND)
			break;
	}
	return calls;
}

void
take_traces(Fetch *fetch, const RpcCall *call, const Purpose *purpose)
{
	Exam *exam = purpose->exam;
	bool is_nested = purpose->question == ASKS_NESTED_TRACES;
	const uint8 *untraced = exam->commitment.state_sync;
	const char *why =
		!json_is(call->result, JSON_KIND_ARRAY) ? rpc_call_failure(call)
		: is_nested ? take_nested_traces(&exam->contents, call->result, untraced)
					: take_flat_traces(&exam->contents, call->result, exam->commitment.hash,
									   untraced, rules_mint_by_rewards(fetch->rules));

	/* Where calls go one by one, the first that fails ends its round. */
	if (!call->answered)
		return;
	if (why == NULL)
		fetch->source->nests_traces = is_nested;
	else if (exam->trace_failure == NULL)
	{
		exam->trace_failure = pstrdup(why);
		exam->lacks_nested_traces = is_nested;
	}
	else
		fetch_fail(fetch, FETCH_UNABLE,
				   psprintf("it gives no traces of block %lld: %s, and %s",
							(long long) exam->height, exam->trace_failure, why));
}
