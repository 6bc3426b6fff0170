/*
 * source.c
 *	  The endpoints that logs are fetched from.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/worker_state.h"
#include "events/source.h"

#define SHORTEST_BACK_OFF_MS 100
#define LONGEST_BACK_OFF_MS 5000
#define LONGEST_RETRY_AFTER_SECONDS 3600
#define MAX_DOUBLINGS 10

List *
sources_open(List *endpoints)
{
	List *sources = NIL;
	ListCell *cell;

	foreach (cell, endpoints)
	{
		Source *source = palloc0(sizeof(Source));

		source->context = CurrentMemoryContext;
		source->endpoint = lfirst(cell);
		source->place = foreach_current_index(cell);
		sources = lappend(sources, source);
	}
	return sources;
}

/* Every client must have been given back. */
void
sources_close(List *sources)
{
	ListCell *outer;
	ListCell *inner;

	foreach (outer, sources)
		foreach (inner, ((Source *) lfirst(outer))->idle_clients)
			http_close(((RpcClient *) lfirst(inner))->http);
}

/* The highest head among the endpoints that are on the recorded chain, or NO_HEIGHT. */
int64
sources_height(List *sources)
{
	int64 highest = NO_HEIGHT;
	ListCell *cell;

	foreach (cell, sources)
		highest = Max(highest, agreeing_height(((Source *) lfirst(cell))->endpoint->id));
	return highest;
}

/*
 * The first from this place on, and round again, that the follower has seen at this height
 * of the recorded chain. "excluded" has a bit for each place. NULL if there is none.
 */
Source *
source_with_height(List *sources, int place, int64 height, uint32 excluded)
{
	for (int i = 0; i < list_length(sources); i++)
	{
		Source *source = list_nth(sources, (place + i) % list_length(sources));

		if (!(excluded & (1U << source->place)) &&
			agreeing_height(source->endpoint->id) >= height)
			return source;
	}
	return NULL;
}

RpcClient *
source_lend_client(Source *source)
{
	MemoryContext caller;
	RpcClient *client;

	if (source->idle_clients != NIL)
	{
		client = llast(source->idle_clients);
		source->idle_clients = list_delete_last(source->idle_clients);
		return client;
	}
	caller = MemoryContextSwitchTo(source->context);
	client = palloc(sizeof(RpcClient));
	*client = rpc_open(rpc_endpoint(source->endpoint, (HttpDialect){0}, true));
	MemoryContextSwitchTo(caller);
	return client;
}

void
source_take_back(Source *source, RpcClient *client)
{
	MemoryContext caller = MemoryContextSwitchTo(source->context);

	http_cancel(client->http);
	source->idle_clients = lappend(source->idle_clients, client);
	MemoryContextSwitchTo(caller);
}

/* Requests that fail together count once. */
void
rest_longer(Rest *rest, long retry_after)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 delay = Min(SHORTEST_BACK_OFF_MS << rest->failures, LONGEST_BACK_OFF_MS);

	if (now >= rest->until)
	{
		rest->until = TimestampTzPlusMilliseconds(now, delay);
		rest->failures = Min(rest->failures + 1, MAX_DOUBLINGS);
	}
	rest->until =
		Max(rest->until, TimestampTzPlusMilliseconds(
							 now, Min(retry_after, LONGEST_RETRY_AFTER_SECONDS) * 1000));
}

bool
is_resting(const Rest *rest)
{
	return GetCurrentTimestamp() < rest->until;
}
