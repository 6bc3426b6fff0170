/*
 * reload.c
 *	  Make heights that a table has passed equal what was fetched for them.
 */
#include "postgres.h"

#include "base/transaction.h"
#include "dataset/compare.h"
#include "dataset/factory.h"
#include "dataset/insert.h"
#include "fetch/checks.h"
#include "load/clock.h"
#include "load/jobs.h"
#include "load/reload.h"
#include "load/standard.h"
#include "load/steps.h"

/* Holes are forgotten under the chain's lock, which no write of rows may hold. */
static void
finish_reloading(const Job *job, int64 to, int64 ticket)
{
	const EventTable *table = linitial(job->tables);

	if (begin_with_chain(job->loading->chain_id) != NULL &&
		chain_lock_by_id(job->loading->chain_id) != NULL)
	{
		private_run("SELECT reorg_guard.note_reloaded($1, $2, $3, $4)",
					SQL_ARGS(int64_arg(job->reload_id), int64_arg(job->position),
							 int64_arg(to), int64_arg(ticket)),
					NULL, NULL);
		if (table->listing.is_factory)
			keep_children_again(table->listing.table, job->position, to + 1,
								job->purpose != RELOAD_HISTORY && !table->has_narrowed);
	}
	transaction_commit();
}

static bool
has_all_at(const EventTable *table, const Fetch *fetch, int64 height)
{
	ListCell *cell;

	foreach (cell, table->dataset->has_all ? fetch->blocks : NIL)
		if (((FetchedBlock *) lfirst(cell))->height == height)
			return table->dataset->has_all(lfirst(cell));
	return table->dataset->has_all == NULL;
}

/*
 * True if all of them have had a second opinion. The others will get one next time. Only
 * the whole block can tell a row that the table no longer asks for from one that is false.
 */
static bool
are_confirmed(Int64List heights, void *arg)
{
	Job *job = arg;
	const EventTable *table = linitial(job->tables);
	const Fetch *fetch = job->writing->fetch;
	MemoryContext caller = MemoryContextSwitchTo(job->context);
	int before = job->suspects.count;

	for (int i = 0; i < heights.count; i++)
		if (table->has_narrowed && table->dataset->has_all
				? !has_all_at(table, fetch, heights.items[i]) &&
					  !int64s_contain(fetch->suspects, heights.items[i])
				: !is_confirmed_at(fetch, heights.items[i]))
			int64s_append(&job->suspects, heights.items[i]);
	MemoryContextSwitchTo(caller);
	return job->suspects.count == before;
}

static Mending
mending_for(Job *job, const Fetch *fetch)
{
	const EventTable *table = linitial(job->tables);
	Mending mending = {job->position, fetch->to, job->purpose == RELOAD_HISTORY,
					   .confirms = are_confirmed, job};

	for (int i = 0; i < fetch->suspects.count && table->has_narrowed; i++)
		if (!has_all_at(table, fetch, fetch->suspects.items[i]))
			int64s_append(&mending.spared, fetch->suspects.items[i]);
	return mending;
}

/* False if what was fetched has become useless, or needs a second opinion. */
bool
job_reload(Job *job, const Fetch *fetch, Rows rows)
{
	EventTable *table = linitial(job->tables);
	Rows any = {&(Row){table}, 1};
	int64 to = fetch->to;
	Chain *chain = begin_with_chain(job->loading->chain_id);
	bool is_valid = lock_if_unchanged(job, chain, to) != NULL && to <= job->ceiling;
	bool has_triggers = is_valid && lock_tables(job->tables, any);
	int64 ticket = 0;

	is_valid = is_valid && job_is_current(job, chain);
	if (is_valid)
	{
		ticket =
			private_int64("SELECT reorg_guard.ticket($1)", SQL_ARGS(int64_arg(chain->id)));
		start_clock(job, has_triggers);
		is_valid = mend_heights(table, rows, mending_for(job, fetch));
		stop_clock(job, 0, has_triggers);
	}
	if (is_valid)
	{
		finish_tables(job, fetch, job->position, to);
		standard_note(job, fetch, job->position);
		job->suspects.count = 0;
	}
	transaction_commit();
	if (!is_valid)
		return false;
	finish_reloading(job, to, ticket);
	job->position = to + 1;
	return true;
}
