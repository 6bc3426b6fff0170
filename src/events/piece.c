/*
 * piece.c
 *	  One range of blocks, and the rounds of calls that make it ready to write.
 *
 * First come the logs, then those of children that the first round has revealed, then
 * the receipts of blocks whose logs may have been cut short, and last the times of blocks
 * whose logs have none. A piece of no blocks only fetches the header below it, so that a
 * long stretch with no logs can be committed.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "events/factory.h"
#include "events/piece.h"
#include "node/protocol/common.h"

/* More addresses than this take fewer bytes to sift here than to send. */
#define MOST_NAMED_ADDRESSES 3000

/* No provider refuses as few. */
#define FEW_ADDRESSES 100

/* A range can be asked for in smaller parts, and so need not take much memory. */
#define MOST_BYTES_OF_RANGE (12 * MEGABYTE)

/* Headers come with the hashes of their transactions. */
#define HEADERS_IN_A_ROUND 50

#define NOT_ASKED (-1)
#define ALL_ASKED INT_MAX

Piece *
piece_create(MemoryContext parent, int64 from, int64 to)
{
	Piece *piece = MemoryContextAllocZero(parent, sizeof(Piece));

	piece->context =
		AllocSetContextCreate(parent, "reorg_guard piece", ALLOCSET_DEFAULT_SIZES);
	piece->from = from;
	piece->to = to;
	return piece;
}

void
piece_end_round(Piece *piece)
{
	if (piece->client != NULL)
		source_take_back(piece->source, piece->client);
	if (piece->round_context != NULL)
		MemoryContextDelete(piece->round_context);
	piece->client = NULL;
	piece->round_context = NULL;
	piece->is_paused = false;
}

/* Forget all that was fetched. */
void
piece_reset(Piece *piece)
{
	piece_end_round(piece);
	MemoryContextReset(piece->context);
	*piece = (Piece){piece->context, piece->from, piece->to, piece->refused_by,
					 piece->is_retried};
}

void
piece_free(Piece *piece)
{
	piece_end_round(piece);
	MemoryContextDelete(piece->context);
	pfree(piece);
}

int64
piece_blocks(const Piece *piece)
{
	return piece->to - piece->from + 1;
}

static List *
add_call(Piece *piece, List *calls, const char *method, const char *params, Purpose purpose)
{
	Purpose *kept = palloc(sizeof(Purpose));

	*kept = purpose;
	piece->purposes = lappend(piece->purposes, kept);
	calls = rpc_add(calls, method, params);
	((RpcCall *) llast(calls))->reads_arrays =
		purpose.question == ASKS_LOGS || purpose.question == ASKS_RECEIPTS;
	((RpcCall *) llast(calls))->optional =
		purpose.question == ASKS_HEIGHT || purpose.question == ASKS_RECEIPTS;
	return calls;
}

static List *
ask_header_at(Piece *piece, List *calls, int64 height, Question question)
{
	return add_call(piece, calls, "eth_getBlockByNumber",
					psprintf("[\"0x%llx\",false]", (unsigned long long) height),
					(Purpose){question});
}

/*
 * A node that lags may answer with silence, and one that has seen a reorg answers heights
 * with blocks that lineage knows nothing of. So hear in the same batch where it stands.
 */
static List *
ask_where_it_stands(Piece *piece, List *calls)
{
	if (piece->by_hash)
		return add_call(piece, calls, "eth_blockNumber", "[]", (Purpose){ASKS_HEIGHT});
	return ask_header_at(piece, calls, piece->anchor->height, ASKS_ANCHOR);
}

static List *
ask_logs(Piece *piece, List *calls, Feed *feed, const char *filter)
{
	ListCell *cell;

	if (!piece->by_hash)
		return add_call(piece, calls, "eth_getLogs",
						psprintf("[{\"fromBlock\":\"0x%llx\",\"toBlock\":\"0x%llx\",%s}]",
								 (unsigned long long) Max(piece->from, feed->start_height),
								 (unsigned long long) piece->to, filter),
						(Purpose){ASKS_LOGS, feed});
	foreach (cell, piece->blocks)
	{
		const Header *block = lfirst(cell);

		if (block->height >= feed->start_height)
			calls = add_call(piece, calls, "eth_getLogs",
							 psprintf("[{\"blockHash\":\"0x%s\",%s}]",
									  hex_digits_of_hash(block->hash.text), filter),
							 (Purpose){ASKS_LOGS, feed, block});
	}
	return calls;
}

/* The filters that would fetch what this feed still lacks here. */
static List *
lacking_filters(const Feed *feed, int *asked, bool other_way)
{
	int count = feed->filter.addresses ? list_length(feed->filter.addresses->in_order) : 0;
	int first = Max(*asked, 0);
	bool names_them = (count - first <= MOST_NAMED_ADDRESSES) !=
					  (other_way && count - first > FEW_ADDRESSES);

	if (*asked >= count)
		return NIL;
	names_them &= feed->filter.addresses != NULL;
	*asked = names_them && feed->inner_factory != NULL ? count : ALL_ASKED;
	return filter_as_json(&feed->filter, names_them ? first : ANY_ADDRESS);
}

static List *
ask_lacking_logs(Piece *piece, List *feeds, bool other_way)
{
	List *calls = NIL;
	ListCell *outer;
	ListCell *inner;

	if (piece->asked == NULL)
	{
		piece->asked = MemoryContextAlloc(piece->context, list_length(feeds) * sizeof(int));
		for (int i = 0; i < list_length(feeds); i++)
			piece->asked[i] = NOT_ASKED;
	}
	foreach (outer, feeds)
	{
		Feed *feed = lfirst(outer);
		List *filters =
			feed->start_height > piece->to
				? NIL
				: lacking_filters(feed, &piece->asked[foreach_current_index(outer)],
								  other_way);

		foreach (inner, filters)
			calls = ask_logs(piece, calls, feed, lfirst(inner));
	}
	return calls == NIL ? NIL : ask_where_it_stands(piece, calls);
}

/* Compare each block's logs with lineage, and take its time from there. */
static const char *
check_blocks(Piece *piece, const Chain *chain)
{
	const Log *first = NULL;
	const Header *recorded = NULL;
	ListCell *cell;

	foreach (cell, piece->logs)
	{
		Log *log = lfirst(cell);

		if (first == NULL || first->height != log->height)
		{
			first = log;
			recorded = canonical_at(chain, log->height);
			if (recorded != NULL &&
				!keys_equal(recorded->hash.key, log_block_hash(log).key))
				return "the node gave logs of another block than the recorded one";
		}
		else if (memcmp(first->block_hash, log->block_hash, ABI_WORD) != 0)
			return "the node gave logs of two blocks at one height";

		if (log->needs_time && recorded != NULL && recorded->has_time)
		{
			log->time = recorded->time;
			log->has_time = true;
			log->needs_time = false;
		}
	}
	return NULL;
}

static List *
ask_lacking_times(Piece *piece)
{
	List *calls = NIL;
	int64 asked = NO_HEIGHT;

	for (int i = 0; i < list_length(piece->logs) && list_length(calls) < HEADERS_IN_A_ROUND;
		 i++)
	{
		const Log *log = list_nth(piece->logs, i);

		if (!log->needs_time || log->height == asked)
			continue;
		asked = log->height;
		calls = add_call(piece, calls, "eth_getBlockByHash",
						 psprintf("[\"%s\",false]", log_block_hash(log).text),
						 (Purpose){ASKS_TIME, .first_log = i});
	}
	return calls;
}

/* Once it has all its logs. Receipts are large, so a round takes those of one block. */
static List *
ask_about_blocks(Piece *piece, List *feeds)
{
	const Header *block;

	if (piece->doubted == NIL)
		return ask_lacking_times(piece);
	block = llast(piece->doubted);
	return add_call(piece, NIL, "eth_getBlockReceipts",
					psprintf("[\"%s\"]", block->hash.text),
					(Purpose){ASKS_RECEIPTS, .block = block, .feeds = feeds});
}

/*
 * A batch must end at a block whose hash is known: a recorded one, or the last with a log.
 */
static void
choose_end(Piece *piece)
{
	const Log *last = piece->logs ? llast(piece->logs) : NULL;

	if (piece->end != NULL && piece->end->height > piece->to)
		piece->end = NULL;
	if (last != NULL && (piece->end == NULL || piece->end->height < last->height))
		piece->end = log_header(last);
}

static List *
next_calls(Piece *piece, const Chain *chain, const Fetch *fetch, const char **failure)
{
	List *calls;

	if (piece_blocks(piece) == 0)
		return piece->end ? NIL
						  : ask_where_it_stands(
								piece, ask_header_at(piece, NIL, piece->to, ASKS_END));
	if (piece->has_all_logs)
		return ask_about_blocks(piece, fetch->feeds);

	/* Children must be taken in the chain's order, so only the first piece does that. */
	if (fetch->has_inner_factory && fetch->is_first)
		take_new_children(fetch->feeds, piece->logs);
	calls = ask_lacking_logs(piece, fetch->feeds, fetch->other_way);
	if (calls != NIL || (fetch->has_inner_factory && !fetch->is_first))
		return calls;

	MemoryContextSwitchTo(piece->context);
	piece->logs = logs_in_order(piece->logs, piece->to);
	piece->has_all_logs = true;
	MemoryContextSwitchTo(piece->round_context);
	*failure = check_blocks(piece, chain);
	return *failure ? NIL : ask_about_blocks(piece, fetch->feeds);
}

/* Send the next round, if one is needed and can be. Returns what is wrong, or NULL. */
const char *
piece_go_on(Piece *piece, const Chain *chain, const Fetch *fetch)
{
	MemoryContext caller = CurrentMemoryContext;
	const char *failure = NULL;
	List *calls;

	piece->round_context =
		AllocSetContextCreate(piece->context, "reorg_guard round", ALLOCSET_DEFAULT_SIZES);
	piece->purposes = NIL;
	MemoryContextSwitchTo(piece->round_context);
	calls = next_calls(piece, chain, fetch, &failure);
	if (calls != NIL)
	{
		piece->source = fetch->source;
		piece->client = source_lend_client(fetch->source);
		piece->client->most_bytes = piece_blocks(piece) > 1 ? MOST_BYTES_OF_RANGE : 0;
		rpc_send(piece->client, calls, NULL);
	}
	else
	{
		MemoryContextSwitchTo(piece->context);
		piece_end_round(piece);
		piece->is_ready =
			failure == NULL && (piece->has_all_logs || piece_blocks(piece) == 0);
		if (piece->is_ready)
			choose_end(piece);
	}
	MemoryContextSwitchTo(caller);
	return failure;
}
