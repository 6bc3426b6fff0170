/*
 * loading.c
 *	  Load one chain's event tables.
 *
 * Each turn has two parts. In one transaction, it finds where the jobs stand, takes the
 * answers that have come and asks for more. Then each job writes its next range.
 *
 *     job.c     where a job stands         range.c     answers and failures
 *     plan.c    what to ask for next       write.c     which range is written, and when
 *     method.c  whom to ask, and how       standard.c  which blocks are proved
 *     trust.c   endpoints that were wrong  status.c    why a job does not get on
 *     entries.c watch lists                advance.c   new rows
 *     clock.c   a write's time limit       reload.c    rows that are loaded again
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "base/transaction.h"
#include "catalog/event.h"
#include "load/entries.h"
#include "load/loading.h"
#include "load/method.h"
#include "load/plan.h"
#include "load/range.h"
#include "load/standard.h"
#include "load/steps.h"
#include "load/trust.h"
#include "load/write.h"

/* The follower wakes us for its headers. This finds those of others, and rewinds. */
#define IDLE_LOOK_MS 1000
#define BUSY_LOOK_MS 50
#define LOADERS_LOOK_MS 200

/* New jobs wait to see if more tables are being added, and longer once some are. */
#define ADDING_LOOK_MS 15
#define ADDING_PAUSE_MS 150
#define LONGEST_ADDING_MS 2000

/* In a row, before a loader that has a process of its own gives it up. */
#define QUICK_WRITES 8

static Loading *loading = NULL;

void
loading_init(void)
{
	jobs_init();
	triggers_watch();
}

static void
unload(void)
{
	ListCell *cell;

	if (loading == NULL)
		return;
	foreach (cell, loading->jobs)
		job_free(lfirst(cell));
	trust_close(loading);
	MemoryContextDelete(loading->context);
	loading = NULL;
}

/* Leaves nothing loaded unless the chain has a protocol that can be loaded. */
static void
load(const Chain *chain)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard events", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Loading *loaded = palloc(sizeof(Loading));

	*loaded =
		(Loading){context, chain->id, follow_settings(chain->id), .reorg_id = NO_REORG};
	if (chain_can_load_events(loaded->settings))
	{
		loaded->rules = (Rules){loaded->settings, loaded->settings->precedent};
		loaded->loaded_at = GetCurrentTimestamp();
		loaded->sources = sources_open(loaded->settings);
		MemoryContextSetParent(context, TopMemoryContext);
		loading = loaded;
		jobs_may_be_outdated();
	}
	MemoryContextSwitchTo(caller);
}

/* The follower stores the network with no new revision, and some rules go by it. */
static bool
settings_have_changed(void)
{
	const FollowSettings *now;

	if (loading->settings->network != NULL)
		return follow_revision(loading->chain_id) != loading->settings->revision;
	now = follow_settings(loading->chain_id);
	return now == NULL || now->revision != loading->settings->revision ||
		   now->network != NULL;
}

static int
compare_loaders(const ListCell *one, const ListCell *other)
{
	int64 first = ((Loader *) lfirst(one))->id;
	int64 second = ((Loader *) lfirst(other))->id;

	return (first > second) - (first < second);
}

static int
compare_cells(const void *one, const void *other)
{
	return compare_loaders(one, other);
}

/* One scan tells which loaders have been sent back or held, so an idle job costs little. */
static void
notice_moved_loaders(const Chain *chain)
{
	static TimestampTz looked_at = 0;
	static uint64 ended_then = 0;
	uint64 ended = transactions_ended();
	List *loaders;
	ListCell *cell;

	if (ended == ended_then || !has_passed(looked_at, LOADERS_LOOK_MS))
		return;
	looked_at = GetCurrentTimestamp();
	ended_then = ended;
	loaders = loaders_peek(chain);
	list_sort(loaders, compare_loaders);
	foreach (cell, loading->jobs)
	{
		Job *job = lfirst(cell);
		ListCell key = {.ptr_value = &(Loader){.id = job->loader_id}};
		const ListCell *found = loaders
									? bsearch(&key, loaders->elements, list_length(loaders),
											  sizeof(ListCell), compare_cells)
									: NULL;

		if (found == NULL || ((Loader *) lfirst(found))->version != job->version)
			job->version = InvalidTransactionId;
	}
}

static void
notice_reorgs(const Chain *chain)
{
	int64 fork = lowest_fork_since(chain, &loading->reorg_id);
	ListCell *cell;

	loading->tip = tip_height(chain);
	if (fork < MAX_HEIGHT)
		foreach (cell, loading->jobs)
			job_note_reorg(lfirst(cell), fork);
}

static bool
end_reload_if_done(const Job *job)
{
	bool has_ended = job->position > job->ceiling &&
					 private_int64("SELECT reorg_guard.end_reload($1)::int::bigint",
								   SQL_ARGS(int64_arg(job->reload_id))) > 0;

	if (has_ended)
	{
		jobs_may_be_outdated();
		loading->proofs_planned_at = 0;
	}
	return has_ended;
}

/* True if it has changed a definition, which ends the transaction. */
static bool
look_at_job(Job *job, const Chain *chain)
{
	const Loader *loader;
	bool has_changed;

	if (job->is_broken ? is_backing_off(&job->back_off)
					   : TransactionIdIsValid(job->version) && !job_depends_on_others(job))
		return false;
	loader = loader_by_id(chain, job->loader_id);
	if (loader == NULL)
	{
		jobs_may_be_outdated();
		return true;
	}
	(void) job_survey(job, chain, loader);
	has_changed = job->reload_id ? end_reload_if_done(job) : job_place_tables(job, chain);
	if (job->is_broken)
		job_forget_trouble(job);
	job->is_broken = false;
	return has_changed;
}

/* Tables that a script adds one by one then share every call, as if added together. */
static void
wait_for_more_tables(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz newest = 0;
	TimestampTz until;
	int adders = 0;
	LOCKTAG tag;
	ListCell *cell;

	foreach (cell, loading->jobs)
		if (((Job *) lfirst(cell))->set_out_at == 0)
			newest = Max(newest, ((Job *) lfirst(cell))->created_at);
	if (has_passed(newest, LONGEST_ADDING_MS))
		return;
	SET_LOCKTAG_RELATION(tag, MyDatabaseId, store_oid(EVENT_TABLE_TABLE));
	(void) GetLockConflicts(&tag, ShareLock, &adders);
	until = adders > 0 ? TimestampTzPlusMilliseconds(now, ADDING_PAUSE_MS)
					   : TimestampTzPlusMilliseconds(newest, ADDING_LOOK_MS);
	loading->new_jobs_wait = Max(loading->new_jobs_wait, until);
}

/* True if a definition has changed, so that the turn must begin again. */
static bool
fetch_more(const Chain *chain)
{
	ListCell *cell;

	notice_reorgs(chain);
	notice_moved_loaders(chain);
	foreach (cell, loading->jobs)
	{
		if (look_at_job(loading->working = lfirst(cell), chain))
			return true;
		entries_look(lfirst(cell));
	}
	loading->working = NULL;
	wait_for_more_tables();
	http_progress();
	ranges_poll(loading, chain);
	rules_save(&loading->rules);
	if (trust_review(loading, chain))
		return true;
	standard_plan_proofs(loading);
	plan_ranges(loading, chain);
	return false;
}

/* Returns when it has more to do, unless an answer or a header comes first. */
static TimestampTz
take_turn(Job *job, TimestampTz now)
{
	bool has_moved = job_write(job);

	if (has_moved)
		http_progress();
	if (job->reload_id == NO_RELOAD && job->position != NO_HEIGHT &&
		job->ceiling != NO_HEIGHT)
		status_note_distance(&job->status, &job->ground, loading->tip + 1 - job->cursor,
							 loading->settings->patience_ms);
	status_save(&job->status, job->loader_id, job->loader, job->reload_id);
	if (has_moved || (job->ranges != NIL && ((Range *) linitial(job->ranges))->is_ready &&
					  ((Range *) linitial(job->ranges))->fetch->from == job->cursor))
		return now;
	if (job->set_out_at == 0 && loading->new_jobs_wait > now)
		return Min(loading->new_jobs_wait,
				   TimestampTzPlusMilliseconds(now, ADDING_LOOK_MS));
	if (job->purpose == RELOAD_PROOF && !can_prove(loading))
		return DT_NOEND;
	if (job->back_off.until > now && job->cursor == job->position)
		return job->back_off.until;
	return job->position <= job_limit(job) || job->ceiling == NO_HEIGHT
			   ? TimestampTzPlusMilliseconds(now, BUSY_LOOK_MS)
			   : DT_NOEND;
}

/* Called outside a transaction. Returns when to call it again, or DT_NOEND for never. */
TimestampTz
loading_work(int64 chain_id, const Share *share)
{
	MemoryContext caller = CurrentMemoryContext;
	Chain *chain = begin_with_chain(chain_id);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz due = TimestampTzPlusMilliseconds(now, IDLE_LOOK_MS);
	bool has_changed;
	ListCell *cell;

	if (loading != NULL && (chain == NULL || settings_have_changed()))
		unload();
	if (loading == NULL && chain != NULL)
		load(chain);
	if (loading != NULL && !jobs_refresh(loading, chain, share))
		unload();
	has_changed = loading != NULL && fetch_more(chain);
	transaction_commit();
	MemoryContextSwitchTo(caller);
	if (loading == NULL)
		return DT_NOEND;

	foreach (cell, loading->jobs)
	{
		TimestampTz wanted =
			has_changed ? now : take_turn(loading->working = lfirst(cell), now);

		due = Min(Min(due, wanted), entries_next_look(lfirst(cell)));
		MemoryContextSwitchTo(caller);
	}
	loading->working = NULL;
	return jobs_are_outdated() ? now : due;
}

/* After an error, once its transaction is rolled back. False if it was no job's. */
bool
loading_abandon_step(const ErrorData *error)
{
	Job *job = loading ? loading->working : NULL;

	if (job == NULL)
		return false;
	loading->working = NULL;
	job_abandon_step(job, error);
	return true;
}

/* One that has newly asked for a process of its own, or NO_LOADER. */
int64
loading_take_slow_loader(void)
{
	List *jobs = loading ? loading->jobs : NIL;
	ListCell *cell;

	foreach (cell, jobs)
	{
		Job *job = lfirst(cell);

		if (!job->is_slow)
			continue;
		job->is_slow = false;
		return job->loader_id;
	}
	return NO_LOADER;
}

/* Whether its jobs could share a process with others again. */
bool
loading_is_quick(void)
{
	List *jobs = loading ? loading->jobs : NIL;
	ListCell *cell;

	foreach (cell, jobs)
	{
		const Job *job = lfirst(cell);

		if (job->quick_writes < QUICK_WRITES || job->position <= job_limit(job))
			return false;
	}
	return jobs != NIL;
}
