/*
 * trust.c
 *	  Stop trusting an endpoint that was wrong about history, and trust it again.
 *
 * trusted -> caught -> what it served is rechecked -> clean trials -> trusted
 *
 * A trial asks it for all logs of the block at which it was caught, and compares them with
 * the receipts. Each change of trust revises the chain's settings, so every process drops
 * what it has fetched.
 */
#include "postgres.h"

#include "fetch/checks.h"
#include "load/trust.h"

#define CLEAN_TRIALS 3

/* The pause after a failed trial is a part of the time for which they have failed. */
#define SHORTEST_PAUSE_MS 250
#define LONGEST_PAUSE_MS 600000
#define PAUSE_PART 4

static const LogFilter any_log = {0};

void
trust_note_catch(Loading *loading, Source *source, int64 height, const char *why)
{
	if (!source_is_trusted(source) || loading->caught.source != NULL)
		return;
	loading->caught = (Catch){source, height};
	strlcpy(loading->caught.why, why, sizeof(loading->caught.why));
}

static void
distrust(const Loading *loading)
{
	const Catch *caught = &loading->caught;
	const Endpoint *endpoint = caught->source->node->endpoint;

	private_run("SELECT reorg_guard.distrust($1, $2, $3, $4)",
				SQL_ARGS(int64_arg(loading->chain_id), string_arg(endpoint->name),
						 int64_arg(caught->height), string_arg(caught->why)),
				NULL, NULL);
	ereport(LOG, (errmsg("endpoint \"%s\" is no longer trusted: %s", endpoint->name,
						 caught->why)));
}

/* Those that are not trusted take turns. NULL if there is none. */
static Source *
next_on_trial(Loading *loading)
{
	int count = list_length(loading->sources);
	ListCell *cell;

	foreach (cell, loading->jobs)
		if (((Job *) lfirst(cell))->purpose == RELOAD_RECHECK)
			return NULL;
	for (int i = 0; i < count; i++)
	{
		Source *source = list_nth(loading->sources, loading->next_place % count);

		loading->next_place = (loading->next_place + 1) % count;
		if (!source_is_trusted(source) && source_may_resume(source))
			return source;
	}
	return NULL;
}

/* It asks for two blocks, since a node may answer a range in another way than one. */
static void
begin_trial(Loading *loading, Source *source, const Chain *chain)
{
	int64 height = Min(source->node->endpoint->caught_at, loading->tip);
	Fetch *fetch;
	MemoryContext caller;

	if (height == NO_HEIGHT)
		return;
	fetch = fetch_create(loading->context, height, Min(height + 1, loading->tip));
	caller = MemoryContextSwitchTo(fetch->context);
	fetch->source = source;
	fetch->rules = &loading->rules;
	fetch->needs = needs_add(NIL, &any_log, NULL);
	fetch->anchor = canonical_at_or_above(chain, fetch->to);
	int64s_append(&fetch->suspects, height);
	MemoryContextSwitchTo(caller);
	loading->trial = fetch;
	if (fetch->anchor != NULL)
		fetch_begin(fetch, chain);
	else
		trust_close(loading);
}

/* True if that has restored its trust. */
static bool
end_trial(Loading *loading)
{
	const Source *source = loading->trial->source;
	int *clean = &loading->clean_trials[source->place];
	TimestampTz now = GetCurrentTimestamp();
	int64 pause_ms = TimestampDifferenceMilliseconds(loading->loaded_at, now) / PAUSE_PART;

	*clean = loading->trial->is_done ? Min(*clean + 1, CLEAN_TRIALS) : 0;
	pause_ms = *clean > 0 ? 0 : Min(pause_ms, LONGEST_PAUSE_MS);
	loading->next_trial =
		TimestampTzPlusMilliseconds(now, Max(pause_ms, SHORTEST_PAUSE_MS));
	trust_close(loading);
	return *clean == CLEAN_TRIALS &&
		   private_int64("SELECT reorg_guard.trust_again($1, $2)::int::bigint",
						 SQL_ARGS(int64_arg(loading->chain_id),
								  int64_arg(source->node->endpoint->id))) > 0;
}

/* True if it has changed the settings. Called in a transaction. */
bool
trust_review(Loading *loading, const Chain *chain)
{
	Fetch *trial = loading->trial;
	Source *source;

	if (loading->caught.source != NULL)
	{
		distrust(loading);
		return true;
	}
	if (trial != NULL)
	{
		fetch_go_on(trial, chain);
		return (trial->is_done || trial->failure != FETCH_SOUND) && end_trial(loading);
	}
	source = GetCurrentTimestamp() >= loading->next_trial ? next_on_trial(loading) : NULL;
	if (source != NULL)
		begin_trial(loading, source, chain);
	return false;
}

void
trust_close(Loading *loading)
{
	if (loading->trial != NULL)
		fetch_free(loading->trial);
	loading->trial = NULL;
}
