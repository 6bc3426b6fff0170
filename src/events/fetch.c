/*
 * fetch.c
 *	  Keep several of a lane's pieces under way, and deal with those that fail.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "events/answers.h"
#include "events/factory.h"
#include "events/fetch.h"

#define MOST_BLOCKS_BY_HASH 32

/* Of all a chain's lanes, under way or waiting. Each lane may always have one. */
#define MOST_PIECES 5

/* So that progress through heights with no logs shows, and is kept. */
#define COMMIT_INTERVAL_MS 2000

#define RETURN_AFTER_MS 30000

/* A failure shows once it has lasted, since a backend often lags for a moment. */
#define QUIET_FAILURES 2
#define QUIET_WAIT_MS 2000

/* A block that every node refuses will not get better by patience. */
#define REFUSAL_GRACE_MS 2000

static bool
has_passed(TimestampTz since, int milliseconds)
{
	return TimestampDifferenceExceeds(since, GetCurrentTimestamp(), milliseconds);
}

static Piece *
insert_piece(Lane *lane, int place, int64 from, int64 to)
{
	MemoryContext caller = MemoryContextSwitchTo(lane->loading->context);
	Piece *piece = piece_create(lane->loading->context, from, to);

	lane->pieces = list_insert_nth(lane->pieces, place, piece);
	MemoryContextSwitchTo(caller);
	return piece;
}

/* The piece at this place now ends lower than it did. The rest goes to the next, or a new
 * one. */
static void
leave_rest(Lane *lane, int place, int64 was_to)
{
	Piece *piece = list_nth(lane->pieces, place);
	Piece *next =
		place + 1 < list_length(lane->pieces) ? list_nth(lane->pieces, place + 1) : NULL;

	if (piece->to == was_to || next == NULL)
		return;
	if (next->is_planned || next->refused_by != 0)
		(void) insert_piece(lane, place + 1, piece->to + 1, was_to);
	else
		next->from = piece->to + 1;
}

/* The linked headers from the piece's start. It is not by hash if it begins in a gap. */
static void
plan_by_hash(Piece *piece, const Chain *chain)
{
	int64 linked_to = piece->from - 1;
	StoreScan scan;
	Header *header;

	lineage_scan(&scan, chain, HEADER_CANONICAL, piece->from, MAX_HEIGHT);
	while (linked_to < piece->to && (header = lineage_next(&scan, ForwardScanDirection)))
	{
		if (header->height > linked_to + 1 &&
			(header->parent_height == NO_HEIGHT || header->parent_height > linked_to))
		{
			piece->to = Min(piece->to, linked_to);
			break;
		}
		piece->by_hash = true;
		linked_to = header->height;
		if (header->height <= piece->to)
			piece->blocks = lappend(piece->blocks, header);
	}
	scan_end(&scan);
}

/* False if it must wait for the follower to record its headers. */
static bool
plan_piece(Lane *lane, int place, const Chain *chain)
{
	Piece *piece = list_nth(lane->pieces, place);
	int64 near =
		Max(tip_height(chain), sources_height(lane->loading->sources)) - NEAR_THE_TIP;
	int64 was_to = piece->to;
	MemoryContext caller = MemoryContextSwitchTo(piece->context);

	piece->to = Min(piece->to, piece->from + lane->span.blocks - 1);
	if (piece->from <= near)
	{
		piece->to = Min(piece->to, near);
		piece->anchor = canonical_at_or_above(chain, piece->to);
	}
	else
	{
		piece->to = Min(piece->to, piece->from + MOST_BLOCKS_BY_HASH - 1);
		plan_by_hash(piece, chain);
	}

	/* Even a range may lack its header, if a reorg has just lowered the tip. */
	if (!piece->by_hash && piece->anchor == NULL)
	{
		piece->to = was_to;
		MemoryContextSwitchTo(caller);
		return false;
	}

	/* The very header that was asked for, or one that was canonical before the asking. */
	piece->end =
		piece->blocks ? llast(piece->blocks) : canonical_at_or_below(chain, piece->to);
	if (piece->end != NULL &&
		(piece->end->height < piece->from || (piece->by_hash && !piece->blocks)))
		piece->end = NULL;
	piece->is_planned = true;
	MemoryContextSwitchTo(caller);
	leave_rest(lane, place, was_to);
	return true;
}

/* The lowest head that a node may have, to be asked for it. */
static int64
height_needed(const Piece *piece)
{
	return piece->anchor ? piece->anchor->height : piece->to;
}

static void
depart(Lane *lane, int source_place, bool other_way)
{
	lane->source_place = source_place;
	lane->other_way = other_way;
	lane->departed_at = GetCurrentTimestamp();
}

/* No endpoint would serve the lane's next block, or none can be reached. */
static void
stop_at_first_piece(Lane *lane, const char *why, bool was_answered)
{
	Piece *piece = linitial(lane->pieces);
	int64 patience = lane->loading->settings->patience_ms;

	piece->refused_by = 0;
	rest_longer(&lane->rest, 0);
	if (lane->rest.failures <= QUIET_FAILURES)
		return;
	depart(lane, lane->source_place, !lane->other_way);
	lane_set_error(lane,
				   psprintf("cannot load block %lld: %s", (long long) piece->from, why),
				   was_answered ? Min(patience, REFUSAL_GRACE_MS) : patience);
}

/* The children that a failed piece revealed may be of another branch. */
static void
forget_its_children(Lane *lane, const Piece *failed)
{
	for (int i = 0; i < list_length(lane->feeds); i++)
	{
		Feed *feed = list_nth(lane->feeds, i);
		ListCell *cell;

		if (feed->inner_factory == NULL)
			continue;
		forget_children(feed, failed->from);
		foreach (cell, lane->pieces)
		{
			int *asked = ((Piece *) lfirst(cell))->asked;

			if (asked != NULL && asked[i] != INT_MAX)
				asked[i] = Min(asked[i], list_length(feed->filter.addresses->in_order));
		}
	}
}

/*
 * Ask again for fewer blocks, or elsewhere. "was_answered" is false if the request failed.
 */
void
fail_piece(Lane *lane, Piece *piece, const char *why, bool was_answered)
{
	List *sources = lane->loading->sources;
	Source *source = piece->source;
	bool is_first = piece == linitial(lane->pieces);
	bool is_about_size = was_answered || !piece->client->over_rate;
	int64 needed = height_needed(piece);
	Source *other;

	if (piece_blocks(piece) == 0)
	{
		lane->advanced_at = GetCurrentTimestamp();
		lane->pieces = list_delete_ptr(lane->pieces, piece);
		piece_free(piece);
		return;
	}
	if (!was_answered)
		rest_longer(&source->rest, piece->client->retry_after);

	/* The range shrinks before the batch does, which would part logs from the node's
	 * height. */
	if (!was_answered && piece_blocks(piece) > 1)
		piece->client->node->limit = piece->client->limit_before;

	/* One refusal of a size that has been served may be chance, so that takes a second. */
	piece->is_retried = !piece->is_retried && piece_blocks(piece) <= lane->span.served;
	if (is_about_size && !piece->is_retried)
		span_refused(&lane->span, piece_blocks(piece));
	piece_reset(piece);
	if (is_first)
		forget_its_children(lane, piece);
	if (was_answered && piece_blocks(piece) > 1)
		return;

	piece->refused_by |= source ? 1U << source->place : 0;
	other = source_with_height(sources, lane->source_place, needed, piece->refused_by);
	if (other != NULL && source != NULL)
		depart(lane, other->place, lane->other_way);
	else if (is_first)
		stop_at_first_piece(lane, why, was_answered);
}

static void
take_round(Lane *lane, int place)
{
	Piece *piece = list_nth(lane->pieces, place);
	int64 was_to = piece->to;
	size_t had_bytes = piece->bytes;
	const char *failure;

	piece->source->rest.failures = 0;
	failure = piece_take_answers(piece);
	if (failure != NULL)
	{
		fail_piece(lane, piece, failure, true);
		return;
	}
	if (piece->bytes > had_bytes)
		span_served(&lane->span, was_to - piece->from + 1, piece->bytes);
	leave_rest(lane, place, was_to);
}

static void
poll_piece(Lane *lane, int place)
{
	Piece *piece = list_nth(lane->pieces, place);
	MemoryContext caller = MemoryContextSwitchTo(piece->round_context);
	RpcProgress progress;

	if (piece->is_paused && !is_resting(&piece->source->rest))
	{
		piece->is_paused = false;
		rpc_resume(piece->client);
	}
	progress = rpc_poll(piece->client);
	MemoryContextSwitchTo(caller);

	/* A 503 may be about the range, as Nethermind's is. A long wait is for another
	 * endpoint. */
	if (progress == RPC_THROTTLED && piece->client->over_rate &&
		piece->client->retry_after <= 1)
	{
		rest_longer(&piece->source->rest, piece->client->retry_after);
		piece->is_paused = true;
	}
	else if (progress == RPC_DONE)
		take_round(lane, place);
	else if (progress != RPC_WAITING)
		fail_piece(lane, piece, pstrdup(piece->client->failure), false);
}

static int
count_started(const Loading *loading)
{
	int count = 0;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, loading->lanes)
		foreach (inner, ((Lane *) lfirst(outer))->pieces)
			count += ((Piece *) lfirst(inner))->is_planned;
	return count;
}

/* Only the wait of the first piece shows. "lack" goes before its first block's number. */
static void
wait_for(Lane *lane, Piece *piece, const char *lack)
{
	if (piece != linitial(lane->pieces))
		return;
	piece->refused_by = 0;
	if (lane->waiting_since == 0)
		lane->waiting_since = GetCurrentTimestamp();
	if (has_passed(lane->waiting_since, QUIET_WAIT_MS))
		lane_set_error(lane, psprintf("%s block %lld", lack, (long long) piece->from),
					   lane->loading->settings->patience_ms);
}

/* Send a piece's next round if it can be. False if no later piece should be tried. */
static bool
start_round(Lane *lane, int place, const Chain *chain)
{
	Piece *piece = list_nth(lane->pieces, place);
	Fetch fetch = {lane->feeds, NULL, lane->has_inner_factory, place == 0, lane->other_way};
	const char *failure;

	/* What has failed before is not asked for again until it is needed. */
	if (place > 0 && !piece->is_planned &&
		(piece->refused_by != 0 || lane->rest.failures > 0 ||
		 count_started(lane->loading) >= MOST_PIECES))
		return false;
	if (!piece->is_planned && !plan_piece(lane, place, chain))
	{
		wait_for(lane, piece, "the worker has yet to record the header of");
		return false;
	}

	fetch.source = source_with_height(lane->loading->sources, lane->source_place,
									  height_needed(piece), piece->refused_by);
	if (fetch.source == NULL)
	{
		wait_for(lane, piece, "no endpoint that is on the recorded chain has");
		return false;
	}
	if (place == 0)
		lane->waiting_since = 0;
	if (is_resting(&fetch.source->rest) || (place > 0 && fetch.source->rest.failures > 0))
		return false;

	failure = piece_go_on(piece, chain, &fetch);
	if (failure != NULL)
	{
		fail_piece(lane, piece, failure, true);
		SetLatch(MyLatch);
	}
	return failure == NULL;
}

/* The first height that no piece has, and that any table wants. */
static int64
next_height(Lane *lane)
{
	int64 start = MAX_HEIGHT;
	ListCell *cell;

	if (lane->pieces != NIL)
		return ((Piece *) llast(lane->pieces))->to + 1;
	foreach (cell, lane->feeds)
		start = Min(start, ((Feed *) lfirst(cell))->start_height);
	lane->cursor = Max(lane->cursor, Min(start, lane->limit));
	return lane->cursor;
}

static void
ask_for_end_if_due(Lane *lane, const Chain *chain)
{
	MemoryContext caller;
	Header *anchor;
	Piece *piece;

	if (lane->cursor <= lane->position ||
		!has_passed(lane->advanced_at, COMMIT_INTERVAL_MS) ||
		(lane->pieces != NIL && (piece_blocks(linitial(lane->pieces)) == 0 ||
								 ((Piece *) linitial(lane->pieces))->logs != NIL)))
		return;
	anchor = canonical_at_or_above(chain, lane->cursor - 1);
	if (anchor == NULL)
		return;
	piece = insert_piece(lane, 0, lane->cursor, lane->cursor - 1);
	caller = MemoryContextSwitchTo(piece->context);
	piece->is_planned = true;
	piece->end = canonical_at(chain, piece->to);
	piece->anchor = header_copy(anchor);
	MemoryContextSwitchTo(caller);
}

/* Take the answers that have come, and ask for more. Called in a transaction. */
void
lane_fetch(Lane *lane, const Chain *chain)
{
	if (has_passed(lane->departed_at, RETURN_AFTER_MS))
		depart(lane, 0, false);

	for (int i = list_length(lane->pieces) - 1; i >= 0; i--)
		if (((Piece *) list_nth(lane->pieces, i))->client != NULL)
			poll_piece(lane, i);
	if (is_resting(&lane->rest))
		return;

	ask_for_end_if_due(lane, chain);
	for (int i = 0; i < list_length(lane->pieces) || next_height(lane) <= lane->limit; i++)
	{
		Piece *piece = i < list_length(lane->pieces)
						   ? list_nth(lane->pieces, i)
						   : insert_piece(lane, i, next_height(lane), lane->limit);

		if (piece->client == NULL && !piece->is_ready && !start_round(lane, i, chain))
			break;
	}
}
