/*
 * plan.c
 *	  Decide which ranges to fetch next, and for which jobs.
 *
 * Each job has a first gap: the lowest heights that it may load and has no range for. Jobs
 * whose gaps begin at one height share a range, and so stay together from then on. A range
 * ends where another job's gap begins, so one that catches up with others joins them.
 */
#include "postgres.h"

#include "load/method.h"
#include "load/plan.h"
#include "load/range.h"

#define MOST_BLOCKS_ONE_BY_ONE 32
#define MOST_BLOCKS_WALKED 256

/* Of what is fetched ahead of the writing. */
#define MOST_BYTES_AHEAD (16 * MEGABYTE)

/* A range can be asked for in parts, so its reply is cut off if it is far too large. */
#define SURPRISE_FACTOR 4
#define LEAST_ROOM MEGABYTE
#define MOST_ROOM (12 * MEGABYTE)

/* Jobs in history wait this long for a new one that is within so many of their ranges. */
#define CATCH_UP_MS 3000
#define CATCH_UP_RANGES 32

#define QUIET_WAIT_MS 2000

/* The first gap of one job, or of all that share it. */
typedef struct Gap
{
	int64 from;
	int64 to; /* one less than "from", if only the header there is wanted */
	int party;
	List *jobs;
	bool is_first; /* at some job's cursor */
	bool wants_end;
	bool is_walked;	 /* it is history, and every block is needed. That would slow others */
	int ranges_held; /* by the job with the fewest */
	TimestampTz asked_at;
	TimestampTz set_out_at; /* of the job that did so last */
} Gap;

static Gap
gap_of(Job *job, int64 from, int64 to)
{
	return (Gap){from,
				 to,
				 job->party,
				 list_make1(job),
				 from == job->cursor,
				 .is_walked = job->walks_blocks && from <= job->loading->tip - NEAR_THE_TIP,
				 .ranges_held = list_length(job->ranges),
				 .asked_at = job->asked_at,
				 .set_out_at = job->set_out_at ? job->set_out_at : GetCurrentTimestamp()};
}

/* Nothing is fetched below the start of all its tables. */
static void
skip_to_start(Job *job)
{
	int64 start = job_limit(job);
	ListCell *cell;

	foreach (cell, job->tables)
		start = Min(start, ((EventTable *) lfirst(cell))->listing.start_height);
	if (job->ranges == NIL && job->reload_id == NO_RELOAD)
		job->cursor = Max(job->cursor, start);
}

static bool
may_plan(const Job *job)
{
	return TransactionIdIsValid(job->version) && !job->is_broken &&
		   !job->lists.have_changed &&
		   (job->set_out_at != 0 || GetCurrentTimestamp() >= job->loading->new_jobs_wait);
}

static bool
is_mark(const Gap *gap)
{
	return gap->to < gap->from;
}

/* Only a wait at a job's cursor shows. */
static void
wait_for(const Gap *gap, const char *text)
{
	ListCell *cell;

	foreach (cell, gap->jobs)
	{
		Job *job = lfirst(cell);

		if (job->cursor != gap->from || is_mark(gap))
			continue;
		job->refused_by = 0;
		if (job->waiting_since == 0)
			job->waiting_since = GetCurrentTimestamp();
		if (has_passed(job->waiting_since, QUIET_WAIT_MS) &&
			!(is_about_a_node(job->status.cause) &&
			  job->back_off.failures > QUIET_FAILURES))
			job_note_trouble(job, CAUSE_NODE, text, job->loading->settings->patience_ms);
	}
}

/* Whether a withdrawal moves the chain's coin depends on it. */
static bool
awaits_network(const Job *job)
{
	ListCell *cell;

	foreach (cell, job->loading->settings->network ? NIL : job->tables)
		if (((EventTable *) lfirst(cell))->dataset == &transfers_dataset)
			return true;
	return false;
}

/* False if it has none that may be asked for now. */
static bool
find_gap(Job *job, Gap *gap)
{
	int64 to = job_limit(job);
	int64 from;
	ListCell *cell;

	if (is_backing_off(&job->back_off) ||
		(job->purpose == RELOAD_PROOF && !can_prove(job->loading)) ||
		(job->party != 0 && is_backing_off(&job->loading->party_back_off)))
		return false;
	skip_to_start(job);
	from = job->cursor;
	foreach (cell, job->ranges)
	{
		const Fetch *fetch = ((Range *) lfirst(cell))->fetch;

		if (fetch->from > from)
		{
			to = Min(to, fetch->from - 1);
			break;
		}
		from = fetch->to + 1;

		/* Until it is answered, more ranges could only be as small. */
		if (fetch->shape.is_growing && !fetch->is_done)
			return false;
	}
	if (from > to ||
		(from > job->cursor && (from >= job->stuck_at || job->back_off.failures > 0 ||
								list_length(job->ranges) >= job->most_ranges)))
		return false;
	*gap = gap_of(job, from, Min(to, from + job->most_blocks - 1));
	gap->wants_end = job->ceiling == gap->to && job->reload_id == NO_RELOAD;
	if (!awaits_network(job))
		return true;
	wait_for(gap, "native transfers wait until eth_chainId says which network this is");
	return false;
}

static bool
needs_mark(const Job *job)
{
	return job->cursor > job->position && job->mark == NULL &&
		   job->reload_id == NO_RELOAD &&
		   has_passed(job->advanced_at, job->cursor > job_limit(job) || job->status.text
											? COMMIT_INTERVAL_MS / 10
											: COMMIT_INTERVAL_MS);
}

static int
by_place(const void *first, const void *second)
{
	const Gap *one = first;
	const Gap *other = second;

	if (one->from != other->from)
		return one->from > other->from ? 1 : -1;
	if (one->is_walked != other->is_walked)
		return one->is_walked - other->is_walked;
	return is_mark(one) != is_mark(other) ? is_mark(other) - is_mark(one)
										  : one->party - other->party;
}

/* So that a job with much under way holds up none that has little. */
static int
by_turn(const void *first, const void *second)
{
	const Gap *one = first;
	const Gap *other = second;

	if (one->ranges_held != other->ranges_held)
		return one->ranges_held - other->ranges_held;
	return (one->asked_at > other->asked_at) - (one->asked_at < other->asked_at);
}

static void
merge_gap(Gap *into, const Gap *gap)
{
	if (gap->to <= into->to)
		into->wants_end = gap->wants_end || (gap->to == into->to && into->wants_end);
	into->to = Min(into->to, gap->to);
	into->jobs = list_concat(into->jobs, gap->jobs);
	into->is_first |= gap->is_first;
	into->ranges_held = Min(into->ranges_held, gap->ranges_held);
	into->asked_at = Min(into->asked_at, gap->asked_at);
	into->set_out_at = Max(into->set_out_at, gap->set_out_at);
}

/* Ascending. Returns how many. */
static int
find_gaps(const Loading *loading, Gap *gaps)
{
	int count = 0;
	int merged = 0;
	ListCell *cell;

	foreach (cell, loading->jobs)
	{
		Job *job = lfirst(cell);

		if (!may_plan(job))
			continue;
		count += find_gap(job, &gaps[count]);
		if (needs_mark(job))
			gaps[count++] = gap_of(job, job->cursor, job->cursor - 1);
	}
	qsort(gaps, count, sizeof(Gap), by_place);
	for (int i = 0; i < count; i++)
		if (merged > 0 && by_place(&gaps[merged - 1], &gaps[i]) == 0)
			merge_gap(&gaps[merged - 1], &gaps[i]);
		else
			gaps[merged++] = gaps[i];
	return merged;
}

/* The job whose ranges are the shortest knows best what these will hold. */
static const Yield *
yield_of(const Gap *gap)
{
	const Yield *yield = NULL;
	ListCell *cell;

	foreach (cell, gap->jobs)
	{
		const Yield *own = &((Job *) lfirst(cell))->yield;

		if (yield == NULL || yield->fetches == 0 ||
			(own->fetches > 0 && yield_blocks(own) < yield_blocks(yield)))
			yield = own;
	}
	return yield;
}

/* Have each gap end where the next begins, and put last one that waits for a newcomer. */
static void
bring_together(Gap *gaps, int count, int64 last_of_history, bool are_walked)
{
	Gap *below = NULL;

	for (Gap *gap = gaps; gap < gaps + count; gap++)
	{
		if (is_mark(gap) || gap->party != 0 || gap->is_walked != are_walked)
			continue;
		if (below != NULL && below->to >= gap->from)
		{
			below->to = gap->from - 1;
			below->wants_end = false;
			if (gap->from <= last_of_history &&
				!has_passed(below->set_out_at, CATCH_UP_MS) &&
				gap->from - below->from <= CATCH_UP_RANGES * yield_blocks(yield_of(gap)))
				gap->ranges_held = INT_MAX;
		}
		below = gap;
	}
}

/*
 * Lowers "to" to the end of the linked headers from a height up. Returns the header at or
 * just above that, or NULL if there are none.
 */
static Header *
end_of_linked(const Chain *chain, int64 from, int64 *to)
{
	int64 linked_to = from - 1;
	Header *last = NULL;
	StoreScan scan;
	Header *header;

	lineage_scan(&scan, chain, HEADER_CANONICAL, from, MAX_HEIGHT);
	while (linked_to < *to &&
		   (header = lineage_next(&scan, ForwardScanDirection)) != NULL &&
		   (header->height == linked_to + 1 ||
			(header->parent_height != NO_HEIGHT && header->parent_height <= linked_to)))
	{
		linked_to = header->height;
		last = header;
	}
	scan_end(&scan);
	*to = Min(*to, linked_to);
	return last;
}

/* NULL if the gap must wait. */
static Source *
source_for(const Gap *gap, int64 height, bool is_recent)
{
	List *sources = ((Job *) linitial(gap->jobs))->loading->sources;
	SourceWish wish = {height, 0, is_recent && gap->is_first};
	Availability availability;
	Source *source;
	ListCell *cell;

	foreach (cell, gap->jobs)
		if (((Job *) lfirst(cell))->cursor == gap->from)
			wish.excluded |= ((Job *) lfirst(cell))->refused_by;
	availability = choose_source(gap->jobs, wish, is_recent, &source);
	if (availability == SOURCE_LACKING || availability == SOURCE_BACKED_OFF)
	{
		const char *failures = sources_failures(sources);

		wait_for(gap, psprintf("cannot load block %lld: %s", (long long) gap->from,
							   availability == SOURCE_BACKED_OFF && failures != NULL
								   ? failures
								   : "no endpoint that is on the recorded chain has it"));
	}
	return source;
}

static List *
needs_of(List *jobs, int64 to)
{
	List *needs = NIL;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, jobs)
		foreach (inner, ((Job *) lfirst(outer))->tables)
		{
			const EventTable *table = lfirst(inner);

			if (table->listing.start_height <= to)
				needs = table->dataset->declare(table, needs, lfirst(outer));
		}
	return needs;
}

/* A gap at a cursor may always have one range under way, however much waits behind it. */
static bool
has_room(const Loading *loading, const Gap *gap, size_t bytes)
{
	ListCell *cell;

	foreach (cell, loading->ranges)
	{
		const Range *range = lfirst(cell);
		const Fetch *fetch = range->fetch;

		if (!gap->is_first || ((Job *) linitial(range->jobs))->cursor == fetch->from)
			bytes += fetch->is_done ? fetch->bytes : Max(fetch->bytes, fetch->shape.bytes);
	}
	return bytes <= MOST_BYTES_AHEAD;
}

/* Called in the fetch's memory context. */
static void
describe_fetch(Fetch *fetch, const Gap *gap, const Chain *chain)
{
	ListCell *cell;

	fetch->needs = is_mark(gap) ? NIL : needs_of(gap->jobs, fetch->to);
	fetch->wants_end = is_mark(gap) || (gap->wants_end && fetch->to == gap->to);
	if (fetch->shape.blocks > 1)
		fetch->most_bytes =
			gap->is_first
				? MOST_ROOM
				: Min(Max(SURPRISE_FACTOR * fetch->shape.bytes, LEAST_ROOM), MOST_ROOM);
	fetch->anchor = canonical_at_or_above(chain, fetch->to);
	if (fetch->method.by_hash)
		fetch->old_header =
			canonical_at_or_above(chain, tip_height(chain) - NEAR_THE_TIP + 1);
	foreach (cell, gap->jobs)
		for (int i = 0; i < ((Job *) lfirst(cell))->suspects.count; i++)
			int64s_append(&fetch->suspects, ((Job *) lfirst(cell))->suspects.items[i]);
}

static void
send_range(Fetch *fetch, const Gap *gap, const Chain *chain)
{
	Loading *loading = ((Job *) linitial(gap->jobs))->loading;
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	foreach (cell, gap->jobs)
	{
		Job *job = lfirst(cell);

		if (is_mark(gap))
		{
			job->advanced_at = now;
			continue;
		}
		job->asked_at = now;
		job->set_out_at = job->set_out_at ? job->set_out_at : now;
		job->waiting_since = job->cursor == gap->from ? 0 : job->waiting_since;
	}

	/* Until one of them gets through, parties take turns. */
	if (gap->party != 0 && !is_mark(gap))
		back_off_after_failure(&loading->party_back_off, 0);
	method_note_range(gap->jobs, fetch);
	(void) range_create(fetch, gap->jobs);
	fetch_begin(fetch, chain);
}

/* False if the gap must wait. */
static bool
start_range(Loading *loading, const Gap *gap, const Chain *chain, int64 last_of_history)
{
	bool is_recent = gap->from > last_of_history && !is_mark(gap);
	int64 last_one_by_one =
		gap->from +
		(gap->is_walked && !is_recent ? MOST_BLOCKS_WALKED : MOST_BLOCKS_ONE_BY_ONE) - 1;
	int64 to = Min(gap->to, is_recent ? last_one_by_one : last_of_history);
	Header *anchor;
	Source *source;
	Method method = {0};
	Shape shape = {0};
	Fetch *fetch;
	MemoryContext caller;

	/* Even history may lack its header, if a reorg has just lowered the tip. */
	anchor = is_recent ? end_of_linked(chain, gap->from, &to)
					   : canonical_at_or_above(chain, to = is_mark(gap) ? gap->to : to);
	if (anchor == NULL)
	{
		wait_for(gap, psprintf("the worker has yet to record the header of block %lld",
							   (long long) gap->from));
		return false;
	}

	source = source_for(gap, anchor->height, is_recent);
	if (source == NULL)
		return false;
	if (!is_mark(gap))
	{
		method = choose_method(gap->jobs, source, anchor->height, is_recent);
		to = method.by_blocks ? Min(to, last_one_by_one) : to;
		if (!method.by_hash && loading->settings->quorum > 1)
			to =
				Min(to, gap->from - 1 +
							blocks_for_quorum(loading->sources, loading->settings->quorum));
		shape = choose_shape(yield_of(gap), source, needs_of(gap->jobs, to),
							 to - gap->from + 1, method.by_hash);
	}
	if (!has_room(loading, gap, shape.bytes))
		return false;

	fetch = fetch_create(loading->context, gap->from, gap->from + shape.blocks - 1);
	fetch->source = source;
	fetch->rules = &loading->rules;
	fetch->method = method;
	fetch->shape = shape;
	caller = MemoryContextSwitchTo(fetch->context);
	describe_fetch(fetch, gap, chain);
	MemoryContextSwitchTo(caller);
	if (fetch->anchor == NULL)
	{
		fetch->shape.is_probe = false;
		fetch_free(fetch);
		return false;
	}
	send_range(fetch, gap, chain);
	return true;
}

/* Send as many as there is room for. Called in a transaction. */
void
plan_ranges(Loading *loading, const Chain *chain)
{
	int64 last_of_history =
		Max(loading->tip, sources_height(loading->sources)) - NEAR_THE_TIP;
	Gap *gaps = palloc(2 * sizeof(Gap) * list_length(loading->jobs));
	bool has_sent;

	do
	{
		int count = find_gaps(loading, gaps);

		has_sent = false;
		bring_together(gaps, count, last_of_history, false);
		bring_together(gaps, count, last_of_history, true);
		qsort(gaps, count, sizeof(Gap), by_turn);
		for (int i = 0; i < count && gaps[i].ranges_held < INT_MAX; i++)
			has_sent |= start_range(loading, &gaps[i], chain, last_of_history);
	} while (has_sent);
}
