/*
 * method.c
 *	  Choose a range's source, and how far it is believed.
 *
 * New blocks are fetched one by one, and proved. History is fetched by ranges, of which a
 * few have samples. It too goes by blocks if it is to be proved, or needs a second opinion
 * that no other endpoint can give.
 */
#include "postgres.h"

#include "fetch/bitcoin.h"
#include "load/method.h"

/* Ranges have samples until one tells anything, and then at each power of two. */
#define MOST_TRIES 6
#define FIRST_LATER_SAMPLE 8

static Loading *
loading_of(List *jobs)
{
	return ((Job *) linitial(jobs))->loading;
}

static bool
has_receipts(const Source *source)
{
	return !is_backing_off(&source->without_receipts);
}

bool
can_prove(const Loading *loading)
{
	ListCell *cell;

	foreach (cell, loading->sources)
		if (has_receipts(lfirst(cell)))
			return !is_backing_off(&loading->rules.rest);
	return false;
}

static bool
wants_proof(List *jobs, bool is_recent)
{
	Proof proof = loading_of(jobs)->settings->proof;
	ListCell *cell;

	foreach (cell, jobs)
		if (((Job *) lfirst(cell))->purpose == RELOAD_PROOF)
			return true;
	return proof == PROOF_ALL || (proof == PROOF_RECENT && is_recent);
}

/* A trusted source with the receipts that are needed comes first, unless it just failed. */
Availability
choose_source(List *jobs, SourceWish wish, bool is_recent, Source **chosen)
{
	List *sources = loading_of(jobs)->sources;
	bool needs_receipts = wants_proof(jobs, is_recent);
	SourceWish best = wish;
	Availability availability;
	ListCell *cell;

	foreach (cell, sources)
	{
		const Source *source = lfirst(cell);

		if (!source_is_trusted(source) || is_backing_off(&source->avoided) ||
			(needs_receipts && !has_receipts(source)))
			best.excluded |= 1U << source->place;
	}
	availability = sources_choose(sources, best, chosen);
	return availability >= SOURCE_BUSY || best.excluded == wish.excluded
			   ? availability
			   : sources_choose(sources, wish, chosen);
}

static bool
is_sample_due(List *jobs, const Source *source)
{
	ListCell *cell;

	foreach (cell, jobs)
	{
		Sampled sampled = ((Job *) lfirst(cell))->sampled[source->place];

		if (sampled.tries < MOST_TRIES || (sampled.ranges >= FIRST_LATER_SAMPLE &&
										   (sampled.ranges & (sampled.ranges - 1)) == 0))
			return true;
	}
	return false;
}

/* Without batches, nothing shows that the node which answers has the range. */
static bool
needs_blocks_as_opinion(const Loading *loading, const Source *source, int64 height)
{
	SourceWish another = {height, 1U << source->place, true};
	Source *other;

	return !source_is_trusted(source) ||
		   (source->node->limit < 2 &&
			sources_choose(loading->sources, another, &other) < SOURCE_BUSY);
}

/* "height" is what its source must have reached. */
Method
choose_method(List *jobs, const Source *source, int64 height, bool is_recent)
{
	const Loading *loading = loading_of(jobs);
	bool is_untrusted = !is_recent && !source_is_trusted(source);
	bool is_wanted = wants_proof(jobs, is_recent);
	Method method = {is_recent, .explains = is_untrusted};
	bool walks_blocks = false;
	bool has_logs = false;
	ListCell *cell;

	if (is_bitcoin(loading->settings))
		return (Method){is_recent, .by_blocks = true, .by_hash = true, .proves = true};
	foreach (cell, jobs)
	{
		walks_blocks |= ((Job *) lfirst(cell))->walks_blocks;
		has_logs |= ((Job *) lfirst(cell))->has_logs;
		method.explains |= ((Job *) lfirst(cell))->back_off.failures > 0;
	}
	method.proves = is_untrusted || (is_wanted && has_receipts(source) &&
									 !is_backing_off(&loading->rules.rest));
	method.is_owed = is_wanted && !method.proves;
	method.by_blocks =
		is_recent || method.proves || needs_blocks_as_opinion(loading, source, height);
	method.by_hash = !has_logs || (method.by_blocks &&
								   GetCurrentTimestamp() >= source->refuses_hashes_until);
	method.by_blocks |= walks_blocks;
	method.samples =
		has_logs && !is_recent && !method.proves && is_sample_due(jobs, source);
	return method;
}

void
method_note_range(List *jobs, const Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, jobs)
	{
		Sampled *sampled = &((Job *) lfirst(cell))->sampled[fetch->source->place];

		sampled->ranges += !fetch->method.is_recent && sampled->ranges < INT_MAX;
	}
}

void
method_note_answer(List *jobs, const Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->method.samples ? jobs : NIL)
	{
		Sampled *sampled = &((Job *) lfirst(cell))->sampled[fetch->source->place];

		sampled->tries =
			fetch->is_vouched ? MOST_TRIES : Min(sampled->tries + 1, MOST_TRIES);
	}
}

/* Sampling begins again, so a new block that failed is checked once it is history. */
void
method_note_failure(List *jobs, const Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->failure == FETCH_WRONG ? jobs : NIL)
		for (int i = 0; i < MOST_SOURCES; i++)
			((Job *) lfirst(cell))->sampled[i].tries = 0;
}
