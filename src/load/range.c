/*
 * range.c
 *	  A fetch, and the jobs that it is for.
 *
 * A range that fails is dropped, which leaves a gap that is planned anew. What is left of
 * the failure is what its jobs and its source have learned, in this order:
 *
 * 1. A limit of the source, if it asked for more than that has served.
 * 2. To prefer another source, if there is one.
 * 3. To ask for fewer blocks, so that all below a bad block is loaded.
 * 4. To wait, and then to say why. Jobs that wait together are split into parties, since
 *    the block may be refused for the logs of only one.
 */
#include "postgres.h"

#include "dataset/factory.h"
#include "fetch/opinions.h"
#include "load/method.h"
#include "load/range.h"
#include "load/trust.h"

/* A block that every node refuses will not get better by patience. */
#define REFUSAL_GRACE_MS 2000

/* Nor one that is too large, and each try is dear. */
#define TOO_LARGE_PAUSE_MS (10 * 60 * 1000)

static void
add_to_job(Job *job, Range *range)
{
	MemoryContext caller = MemoryContextSwitchTo(job->context);
	int place = list_length(job->ranges);

	while (place > 0 &&
		   ((Range *) list_nth(job->ranges, place - 1))->fetch->from > range->fetch->from)
		place--;
	if (fetch_blocks(range->fetch) == 0)
		job->mark = range;
	else
		job->ranges = list_insert_nth(job->ranges, place, range);
	MemoryContextSwitchTo(caller);
}

/* It lives in the fetch's memory. The lowest come first, so they are the first to go on. */
Range *
range_create(Fetch *fetch, List *jobs)
{
	Loading *loading = ((Job *) linitial(jobs))->loading;
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	Range *range = palloc(sizeof(Range));
	int place = list_length(loading->ranges);
	ListCell *cell;

	*range = (Range){fetch, list_copy(jobs)};
	foreach (cell, jobs)
		add_to_job(lfirst(cell), range);
	while (place > 0 &&
		   ((Range *) list_nth(loading->ranges, place - 1))->fetch->from > fetch->from)
		place--;
	MemoryContextSwitchTo(loading->context);
	loading->ranges = list_insert_nth(loading->ranges, place, range);
	MemoryContextSwitchTo(caller);
	return range;
}

/* The range goes with its last job. */
void
range_leave(Range *range, Job *job)
{
	if (job->mark == range)
		job->mark = NULL;
	if (job->writing == range)
		job->writing = NULL;
	job->ranges = list_delete_ptr(job->ranges, range);
	range->jobs = list_delete_ptr(range->jobs, job);
	fetch_forget_needs(range->fetch, job);
	if (range->jobs != NIL)
		return;
	job->loading->ranges = list_delete_ptr(job->loading->ranges, range);
	fetch_free(range->fetch);
}

/* Later ranges ask for the children that it has revealed, which may be false. */
static void
range_drop(Range *range)
{
	List *jobs = list_copy(range->jobs);
	bool has_answer = range->has_answer;
	ListCell *cell;

	foreach (cell, jobs)
	{
		Job *job = lfirst(cell);

		if (job->discovers && has_answer && job->mark != range)
			job_restart(job, job->cursor);
		else
			range_leave(range, job);
	}
}

static void
share_yield(const Range *range, const Yield *yield)
{
	ListCell *cell;

	foreach (cell, range->jobs)
		((Job *) lfirst(cell))->yield = *yield;
}

/* One that has given its opinion of the range has nothing to add. */
static bool
has_another_source(const Range *range, uint32 excluded, bool even_avoided)
{
	const Fetch *fetch = range->fetch;
	List *sources = ((Job *) linitial(range->jobs))->loading->sources;
	SourceWish wish = {fetch->anchor->height,
					   excluded | sources_heard(fetch) | 1U << fetch->source->place, true};
	Source *other;
	ListCell *cell;

	foreach (cell, sources)
		if (!even_avoided && is_backing_off(&((Source *) lfirst(cell))->avoided))
			wish.excluded |= 1U << ((Source *) lfirst(cell))->place;
	return sources_choose(sources, wish, &other) >= SOURCE_BUSY;
}

/* No endpoint would serve the job's next block, or none can be reached. */
static void
stall(Job *job, const Fetch *fetch, bool is_alone)
{
	FetchFailure failure = fetch->failure;
	int64 patience = job->loading->settings->patience_ms;
	bool was_answered = failure != FETCH_UNANSWERED && failure != FETCH_THROTTLED;

	job->refused_by = 0;
	back_off_after_failure(&job->back_off, 0);
	if (failure == FETCH_TOO_LARGE && is_alone)
		back_off_at_least(&job->back_off, TOO_LARGE_PAUSE_MS);
	else if (job->back_off.failures <= QUIET_FAILURES)
		return;
	job_note_trouble(job,
					 fetch->is_disproved   ? CAUSE_DISPROVED
					 : fetch->lacks_state  ? CAUSE_NO_STATE
					 : fetch->has_conflict ? CAUSE_CONFLICT
										   : CAUSE_NODE,
					 psprintf("cannot load block %lld: %s", (long long) job->cursor,
							  sources_failures(job->loading->sources)),
					 was_answered ? Min(patience, REFUSAL_GRACE_MS) : patience);
}

static void
split_into_parties(List *jobs)
{
	Loading *loading = ((Job *) linitial(jobs))->loading;
	ListCell *cell;

	foreach (cell, jobs)
	{
		Job *job = lfirst(cell);

		job->party = loading->parties + 1 + (foreach_current_index(cell) % 2);
		job->back_off.until = 0;
	}
	loading->parties = (loading->parties + 2) % (INT_MAX - 2);
}

/* Returns the jobs that are stalled by it. */
static List *
fail_at_its_block(const Range *range)
{
	const Fetch *fetch = range->fetch;
	List *stalled = NIL;
	ListCell *cell;

	foreach (cell, range->jobs)
	{
		Job *job = lfirst(cell);

		if (job->cursor != fetch->from)
			job->stuck_at = Min(job->stuck_at, fetch->from);
		else if (fetch->failure != FETCH_TOO_LARGE &&
				 has_another_source(range, job->refused_by, true))
			job->refused_by |= 1U << fetch->source->place;
		else
		{
			stall(job, fetch, list_length(range->jobs) == 1);
			stalled = lappend(stalled, job);
		}
	}
	if (list_length(stalled) > 1 &&
		(fetch->failure == FETCH_TOO_LARGE ||
		 ((fetch->failure == FETCH_REFUSED || fetch->failure == FETCH_UNABLE) &&
		  ((Job *) linitial(stalled))->back_off.failures > QUIET_FAILURES)))
		split_into_parties(stalled);
	return stalled;
}

static List *
learn_from_failure(const Range *range)
{
	const Fetch *fetch = range->fetch;
	Yield yield = ((Job *) linitial(range->jobs))->yield;
	bool is_about_size = fetch->failure != FETCH_THROTTLED && fetch->shape.blocks > 1;
	bool is_explained = learn_limits(&yield, fetch);

	/* The next try may be shaped for a source that has no such limit. */
	bool is_dealt_with = is_explained && (fetch->opinions == NIL || !is_about_size);

	source_note_failure(fetch->source, fetch->why);
	if (!is_explained && fetch->failure != FETCH_TOO_LARGE)
	{
		source_avoid(fetch->source, fetch->asked_at);
		is_dealt_with = has_another_source(range, 0, false);
	}
	if (!is_dealt_with && is_about_size)
		learn_to_ask_less(&yield, fetch);
	share_yield(range, &yield);

	/* While no request gets through, there is no bad block to close in on. */
	if (is_dealt_with || (is_about_size && fetch->failure != FETCH_UNANSWERED))
		return NIL;
	return fail_at_its_block(range);
}

/* Its fetch says why. */
void
range_fail(Range *range)
{
	bool is_mark = range->fetch->to < range->fetch->from;
	List *stalled = is_mark ? NIL : learn_from_failure(range);
	ListCell *cell;

	if (range->fetch->caught_at != NO_HEIGHT)
		trust_note_catch(((Job *) linitial(range->jobs))->loading, range->fetch->source,
						 range->fetch->caught_at, range->fetch->why);
	method_note_failure(range->jobs, range->fetch);
	range_drop(range);

	/* Other jobs must not wait for these to reach the later ranges that they share. */
	foreach (cell, stalled)
		if (((Job *) lfirst(cell))->back_off.failures > QUIET_FAILURES)
			job_restart(lfirst(cell), ((Job *) lfirst(cell))->cursor);
}

static void
take_first_answer(Range *range)
{
	Yield yield = ((Job *) linitial(range->jobs))->yield;

	range->has_answer = true;
	range->has_taught = true;
	source_note_failure(range->fetch->source, NULL);
	learn_from_success(&yield, range->fetch);
	share_yield(range, &yield);
	method_note_answer(range->jobs, range->fetch);
}

static void
discover_for(Job *job, Fetch *fetch)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	ListCell *cell;

	job->loading->working = job;
	discover_children(job->tables, fetch->blocks);
	foreach (cell, job->tables)
		table_discover(lfirst(cell), fetch->blocks, fetch->from);
	job->loading->working = NULL;
	MemoryContextSwitchTo(caller);
}

/* Children and calls are found in the chain's order. False while a lower range waits. */
static bool
discover(const Range *range)
{
	ListCell *cell;

	foreach (cell, range->jobs)
	{
		const Job *job = lfirst(cell);

		if (job->discovers && job->mark != range && job->cursor != range->fetch->from)
			return false;
	}
	foreach (cell, range->jobs)
		if (((Job *) lfirst(cell))->discovers)
			discover_for(lfirst(cell), range->fetch);
	return true;
}

static int
opinions_needed(const Fetch *fetch)
{
	int quorum = fetch->rules->settings->quorum;

	if (fetch->lacks_witness)
		return Max(quorum, 2);
	return quorum > 1 && !is_self_evident(fetch) ? quorum : 1;
}

/*
 * Of a fetch that is done. An endpoint that is outvoted may have revealed false children.
 */
static void
count_opinion(Range *range, bool may_grow)
{
	Fetch *fetch = range->fetch;
	Source *outvoted;
	int64 height;

	range->wants_opinion =
		opinions_needed(fetch) > 1 && note_opinion(fetch) < opinions_needed(fetch);
	range->is_ready = !range->wants_opinion;
	outvoted = range->is_ready ? dissenter(fetch, &height) : NULL;
	if (outvoted == NULL)
		return;
	source_avoid(outvoted, GetCurrentTimestamp());
	if (!fetch->method.is_recent)
		trust_note_catch(
			((Job *) linitial(range->jobs))->loading, outvoted, height,
			psprintf("other endpoints have other logs of block %lld", (long long) height));
	if (may_grow)
		range_drop(range);
}

static void
seek_opinion(Range *range, const Chain *chain)
{
	Fetch *fetch = range->fetch;
	SourceWish wish = {fetch->anchor->height, sources_heard(fetch), true};
	Source *source;
	Availability availability =
		choose_source(range->jobs, wish, fetch->method.is_recent, &source);

	if (availability == SOURCE_FREE)
	{
		range->wants_opinion = range->has_taught = false;
		fetch_again(fetch, source, chain);
	}
	else if (availability != SOURCE_BUSY)
	{
		fetch->failure = FETCH_WRONG;
		fetch->why = "too few endpoints give the same logs";
		range_fail(range);
	}
}

static void
poll_range(Range *range, const Chain *chain)
{
	Fetch *fetch = range->fetch;
	bool may_grow = false;
	bool is_whole = false;
	ListCell *cell;

	if (!fetch->is_done)
		fetch_go_on(fetch, chain);
	if (fetch->is_done && !range->has_taught)
		take_first_answer(range);
	foreach (cell, range->jobs)
		may_grow |= ((Job *) lfirst(cell))->discovers;
	if (fetch->is_done && (!may_grow || discover(range)))
	{
		if (may_grow)
			fetch_go_on(fetch, chain);
		is_whole = fetch->is_done;
	}
	if (fetch->failure != FETCH_SOUND)
		range_fail(range);
	else if (is_whole)
		count_opinion(range, may_grow);
}

/* Take the answers that have come. Called in a transaction. */
void
ranges_poll(Loading *loading, const Chain *chain)
{
	List *ranges = list_copy(loading->ranges);
	ListCell *cell;

	/* One that fails may take others with it. */
	foreach (cell, ranges)
	{
		Range *range = lfirst(cell);

		if (list_member_ptr(loading->ranges, range) && !range->is_ready &&
			!range->wants_opinion)
			poll_range(range, chain);
		if (list_member_ptr(loading->ranges, range) && range->wants_opinion)
			seek_opinion(range, chain);
	}
}
