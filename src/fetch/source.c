/*
 * source.c
 *	  An endpoint that blocks are fetched from, and what has been learned of it.
 *
 * History is spread over all the endpoints that the follower finds on the recorded chain.
 * Each gets twice as many requests at once for as long as that makes it answer more.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/worker_state.h"
#include "fetch/source.h"
#include "node/pool.h"
#include "node/protocol.h"

#define FIRST_WINDOW 4
#define LARGEST_WINDOW 32
#define WORTHWHILE_GAIN 1.25
#define TRIALS_BETWEEN_TRIES 16

/* Blocks are written in order, so one slow source would set the pace for all. */
#define SLOWER_FACTOR 10
#define SLOW_SECONDS 1.0
#define LONGEST_AVOIDANCE_MS 60000

/* Receipts are given up after so many failures, and for twice as long after each more. */
#define RECEIPT_TRIES 3
#define RECEIPT_PATIENCE_MS 2000
#define MOST_RECEIPT_DOUBLINGS 8

List *
sources_open(const FollowSettings *settings)
{
	List *sources = NIL;
	ListCell *cell;

	foreach (cell, settings->endpoints)
	{
		Source *source = palloc(sizeof(Source));

		*source = (Source){
			CurrentMemoryContext,
			rpc_endpoint(lfirst(cell), protocol_by_name(settings->protocol)->http, true),
			foreach_current_index(cell), .window.size = FIRST_WINDOW};
		sources = lappend(sources, source);
	}
	return sources;
}

int64
source_height(const Source *source)
{
	return agreeing_height(source->node->endpoint->id);
}

/* The highest head among the endpoints that are on the recorded chain, or NO_HEIGHT. */
int64
sources_height(List *sources)
{
	int64 highest = NO_HEIGHT;
	ListCell *cell;

	foreach (cell, sources)
		highest = Max(highest, source_height(lfirst(cell)));
	return highest;
}

static bool
has_its_turn(const Source *source)
{
	return !is_backing_off(&source->back_off) &&
		   pool_free_at(source->node->endpoint) <= GetCurrentTimestamp();
}

/* One that has failed gets a single request until it answers. */
static int
room_of(const Source *source)
{
	return (source->back_off.failures > 0 ? 1 : source->window.size) - source->requests;
}

bool
source_may_resume(const Source *source)
{
	return has_its_turn(source) && room_of(source) > 0;
}

static Availability
availability_of(Source *source, SourceWish wish)
{
	if (is_backing_off(&source->back_off))
		return SOURCE_BACKED_OFF;
	if (!has_its_turn(source))
		return SOURCE_BUSY;
	if (wish.is_urgent)
		return SOURCE_FREE;
	source->window.was_full |= room_of(source) <= 0;
	return room_of(source) > 0 && source->paused == 0 ? SOURCE_FREE : SOURCE_BUSY;
}

static Availability
choose_among(List *sources, SourceWish wish, Source **chosen)
{
	Availability best = SOURCE_LACKING;
	ListCell *cell;

	foreach (cell, sources)
	{
		Source *source = lfirst(cell);
		Availability availability = availability_of(source, wish);

		if (availability == SOURCE_FREE &&
			(*chosen == NULL ||
			 (!wish.is_urgent && source->requests < (*chosen)->requests)))
			*chosen = source;
		best = Max(best, availability);
	}
	return best;
}

static void
avoid_slow_sources(List *sources)
{
	double quickest = 0;
	ListCell *cell;

	foreach (cell, sources)
	{
		const Source *source = lfirst(cell);

		if (source->seconds > 0 && (quickest == 0 || source->seconds < quickest))
			quickest = source->seconds;
	}
	foreach (cell, sources)
	{
		Source *source = lfirst(cell);

		if (source->seconds <= Max(SLOW_SECONDS, SLOWER_FACTOR * quickest))
			continue;
		back_off_at_least(&source->avoided, LONGEST_AVOIDANCE_MS);
		source->seconds = 0;
	}
}

/* "chosen" is set if one is free. */
Availability
sources_choose(List *sources, SourceWish wish, Source **chosen)
{
	List *able = NIL;
	List *welcome = NIL;
	Availability availability;
	ListCell *cell;

	*chosen = NULL;
	avoid_slow_sources(sources);
	foreach (cell, sources)
	{
		Source *source = lfirst(cell);

		if (wish.excluded & (1U << source->place) || source_height(source) < wish.height)
			continue;
		able = lappend(able, source);
		if (!is_backing_off(&source->avoided))
			welcome = lappend(welcome, source);
	}
	availability = choose_among(welcome, wish, chosen);
	return availability >= SOURCE_BUSY ? availability : choose_among(able, wish, chosen);
}

/* What each has last failed with, if it has not answered well since. NULL if none has. */
char *
sources_failures(List *sources)
{
	StringInfoData all;
	ListCell *cell;

	initStringInfo(&all);
	foreach (cell, sources)
	{
		const Source *source = lfirst(cell);

		if (source->failure[0] != '\0')
			appendStringInfo(&all, "%sendpoint %s: %s", all.len > 0 ? "; " : "",
							 source->node->endpoint->name, source->failure);
	}
	return all.len > 0 ? all.data : NULL;
}

RpcClient *
source_lend_client(Source *source)
{
	MemoryContext caller;
	RpcClient *client;

	source->requests++;
	if (source->idle_clients != NIL)
	{
		client = llast(source->idle_clients);
		source->idle_clients = list_delete_last(source->idle_clients);
		return client;
	}
	caller = MemoryContextSwitchTo(source->context);
	client = palloc(sizeof(RpcClient));
	*client = rpc_open(source->node);
	MemoryContextSwitchTo(caller);
	return client;
}

void
source_take_back(Source *source, RpcClient *client)
{
	MemoryContext caller = MemoryContextSwitchTo(source->context);

	source->requests--;
	http_reset(client->http);
	source->idle_clients = lappend(source->idle_clients, client);
	MemoryContextSwitchTo(caller);
}

static void
judge_trial(Window *window, double rate)
{
	bool has_helped =
		window->rate_before > 0 && rate > WORTHWHILE_GAIN * window->rate_before;

	if (window->rate_before > 0 && !has_helped)
		*window = (Window){window->size / 2, .trials_to_skip = TRIALS_BETWEEN_TRIES};
	else if (window->size < LARGEST_WINDOW && window->trials_to_skip == 0)
		*window = (Window){2 * window->size, .rate_before = rate};
	else
		*window =
			(Window){window->size, .trials_to_skip = Max(window->trials_to_skip - 1, 0)};
}

/* A trial is of two windows' worth of requests, while more were wanted than fitted. */
static void
count_in_trial(Window *window, TimestampTz now)
{
	if (!window->was_full || window->trial_began == 0)
	{
		window->trial_began = window->was_full ? now : 0;
		window->trial_requests = 0;
	}
	else if (++window->trial_requests >= 2 * window->size)
		judge_trial(window, (double) window->trial_requests /
								(double) Max(now - window->trial_began, 1));
}

void
source_note_answer(Source *source, TimestampTz asked_at)
{
	TimestampTz now = GetCurrentTimestamp();

	source->back_off.failures = 0;
	source->seconds = (source->seconds + (double) (now - asked_at) / USECS_PER_SEC) / 2;
	count_in_trial(&source->window, now);
	if (source->requests <= 1 && source->window.size > 1)
		source->window.was_full = false;
}

void
source_note_throttled(Source *source, const RpcClient *client)
{
	if (!is_backing_off(&source->back_off))
		source->window = (Window){Max(source->window.size / 2, 1), .trials_to_skip = 1};
	back_off_after_failure(&source->back_off, client->retry_after);
	pool_note_throttled(source->node->endpoint);
	source_note_failure(source, client->failure);
}

/* With NULL, it has served a whole fetch. */
void
source_note_failure(Source *source, const char *why)
{
	strlcpy(source->failure, why ? why : "", sizeof(source->failure));
	if (why == NULL)
		source->avoided.failures = 0;
}

/* After a failure that no limit explains, and for longer if it took long to come. */
void
source_avoid(Source *source, TimestampTz asked_at)
{
	int64 lost_ms = (GetCurrentTimestamp() - asked_at) / 1000;

	back_off_after_failure(&source->avoided, 0);
	back_off_at_least(&source->avoided, Min(SLOWER_FACTOR * lost_ms, LONGEST_AVOIDANCE_MS));
}

bool
source_is_trusted(const Source *source)
{
	return source->node->endpoint->caught_at == NO_HEIGHT;
}

void
source_note_receipts(Source *source)
{
	source->gives_receipts = true;
	source->receipt_failures = 0;
	source->without_receipts = (BackOff){0};
}

/* It has failed to give a block's receipts. False while that is likely to pass. */
bool
source_gives_up_receipts(Source *source, bool lacks_method)
{
	TimestampTz now = GetCurrentTimestamp();
	BackOff *pause = &source->without_receipts;

	if (is_backing_off(pause))
		return true;
	if (source->receipt_failures == 0)
		source->failing_since = now;
	source->receipt_failures = Min(source->receipt_failures + 1, RECEIPT_TRIES);
	if (source->gives_receipts ? source->receipt_failures < RECEIPT_TRIES ||
									 !TimestampDifferenceExceeds(source->failing_since, now,
																 RECEIPT_PATIENCE_MS)
							   : source->receipt_failures < RECEIPT_TRIES && !lacks_method)
		return false;
	back_off_at_least(pause, (int64) RECEIPT_PATIENCE_MS / 2 << pause->failures);
	pause->failures = Min(pause->failures + 1, MOST_RECEIPT_DOUBLINGS);
	return true;
}
