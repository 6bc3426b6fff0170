/*
 * job.c
 *	  A walk up the chain: a loader with its event tables, or the reload of one table.
 *
 * This file finds where a job is and how far it may go. It learns of a reorg or a rewind as
 * any loader does: its position has gone back.
 */
#include "postgres.h"

#include "dataset/factory.h"
#include "load/entries.h"
#include "load/range.h"

bool
has_passed(TimestampTz since, int64 milliseconds)
{
	return GetCurrentTimestamp() >= TimestampTzPlusMilliseconds(since, milliseconds);
}

/* Drop whatever was fetched for it from this height up. */
void
job_restart(Job *job, int64 cursor)
{
	ListCell *cell;

	if (job->mark != NULL)
		range_leave(job->mark, job);
	while (job->ranges != NIL)
		range_leave(llast(job->ranges), job);
	job->cursor = cursor;
	job->stuck_at = MAX_HEIGHT;
	foreach (cell, job->tables)
		if (((EventTable *) lfirst(cell))->inner_factory != NULL)
			forget_children(lfirst(cell), cursor);
}

/* The chain is stale once it has lasted for the grace. It ends when the cursor moves on. */
void
job_note_trouble(Job *job, Cause cause, const char *text, int64 grace_ms)
{
	status_set(&job->status, cause, text, grace_ms);
	job->status.height = job->cursor;
}

void
job_forget_trouble(Job *job)
{
	if (job->back_off.failures > 0)
		job->set_out_at = GetCurrentTimestamp();
	if (job->party != 0)
		job->loading->party_back_off = (BackOff){0};
	job->back_off = (BackOff){0};
	job->refused_by = 0;
	job->party = 0;
	job->waiting_since = 0;
	if (job->status.cause != CAUSE_LOSING_GROUND)
		status_clear(&job->status);
}

/* Below this height, all is written or there is nothing to write. */
void
job_pass(Job *job, int64 cursor)
{
	ListCell *cell;

	job->cursor = cursor;
	foreach (cell, job->tables)
		if (((EventTable *) lfirst(cell))->inner_factory != NULL)
			((EventTable *) lfirst(cell))->children_below = cursor;
	if (cursor > job->stuck_at)
		job->stuck_at = MAX_HEIGHT;
	if (cursor > job->status.height)
		job_forget_trouble(job);
}

static void
move_to(Job *job, int64 position)
{
	ListCell *cell;

	job->position = position;
	job->advanced_at = GetCurrentTimestamp();
	job->is_fresh = true;
	job->standard = STANDARD_UNKNOWN;
	job->served_by = 0;
	job->status.height = NO_HEIGHT;
	job->back_off = (BackOff){0};
	job->ground = (Ground){0};

	/* A reorg may have taken entries, which must bring no rows on the new branch. */
	job->lists.next_take = 0;
	job->lists.restarted_at = NO_HEIGHT;
	job_restart(job, position);
	foreach (cell, job->tables)
		forget_children(lfirst(cell), position);
}

void
job_note_reorg(Job *job, int64 fork)
{
	const Range *last = job->ranges ? llast(job->ranges) : NULL;
	ListCell *cell;

	if (job->position != NO_HEIGHT && fork < (last ? last->fetch->to : job->cursor - 1))
		job_restart(job, job->position);
	foreach (cell, job->tables)
		forget_children(lfirst(cell), fork + 1);
	job->version = InvalidTransactionId;
}

/* NULL unless the loader has one. */
static char *
stopped_table(int64 loader_id)
{
	return private_string("SELECT reorg_guard.stopped_table($1)::text",
						  SQL_ARGS(int64_arg(loader_id)));
}

/* NULL if it is another program's, or is held by a stopped table. */
static const Loader *
joinable(const Loader *partner)
{
	return partner && partner->loads_events && stopped_table(partner->id) == NULL ? partner
																				  : NULL;
}

/* Of two loaders that are to become one, whichever is behind catches up with the other. */
static void
do_not_pass(Job *job, const Loader *other)
{
	if (other != NULL && resume_height(other) >= job->position)
		job->ceiling = Min(job->ceiling, resume_height(other) - 1);
}

/* False if a factory has gone back, and so may have more children than were asked for. */
static bool
limit_by_factory(Job *job, EventTable *table, const Chain *chain)
{
	const Loader *factory = loader_by_id(chain, table->listing.factory.loader_id);
	bool has_gone_back;

	if (factory == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the factory of %s was dropped or unguarded",
							   qualified_name(table->listing.table.relid))));
	has_gone_back =
		table->inner_factory == NULL && resume_height(factory) < table->children_below;
	if (has_gone_back)
	{
		job_restart(job, job->position);
		forget_children(table, resume_height(factory));
	}
	if (table->inner_factory == NULL)
		job->ceiling = Min(job->ceiling, resume_height(factory) - 1);
	read_children(table, resume_height(factory));
	return !has_gone_back;
}

static void
refuse_if_held(Job *job)
{
	char *stopped = job->is_unheld ? NULL : stopped_table(job->loader_id);

	if (stopped != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("%s is stopped, and the triggers of both tables may write "
						"other tables of their loader; resume it, or stop this one too",
						stopped)));
	job->is_unheld = true;
}

static void
limit_by_loaders(Job *job, const Chain *chain)
{
	refuse_if_held(job);
	if (job->partner != NULL)
		do_not_pass(job, joinable(loader_find(chain, job->partner)));
	for (int i = 0; i < job->joiners.count; i++)
		do_not_pass(job, loader_by_id(chain, job->joiners.items[i]));
}

/* Its next height and its last. What its loader has yet to load is left to that. */
static Int64List
reload_bounds(const Job *job, const Loader *loader)
{
	return private_int64s(
		"SELECT unnest(coalesce((SELECT ARRAY[reorg_guard.next_to_reload(r),"
		" least(reorg_guard.last_to_reload(r), $2)] FROM reorg_guard.reloading r"
		" WHERE id = $1), '{0, -1}'))",
		SQL_ARGS(int64_arg(job->reload_id), int64_arg(resume_height(loader) - 1)));
}

/* False if a reorg or a rewind has made what was fetched useless. */
bool
job_survey(Job *job, const Chain *chain, const Loader *loader)
{
	Int64List bounds = job->reload_id ? reload_bounds(job, loader) : (Int64List){0};
	int64 position = job->reload_id ? bounds.items[0] : resume_height(loader);
	bool is_unmoved = position == job->position;
	ListCell *cell;

	job->version = InvalidTransactionId;
	job->held_from = loader->held_from;
	if (!is_unmoved)
		move_to(job, position);
	job->ceiling = job->reload_id ? bounds.items[1] : MAX_HEIGHT;
	if (job->reload_id == NO_RELOAD)
		limit_by_loaders(job, chain);
	foreach (cell, job->tables)
	{
		EventTable *table = lfirst(cell);

		if (table->listing.start_height == NO_HEIGHT)
			job->ceiling = NO_HEIGHT;
		if (root_source(table)->factory_column != NO_COLUMN)
			is_unmoved &= limit_by_factory(job, root_source(table), chain);
	}
	entries_read(job);
	if (job->cursor > job_limit(job))
		job_forget_trouble(job);
	job->version = loader->version;
	return is_unmoved;
}

/* If not, only a change to its loader's row or to its tables calls for another survey. */
bool
job_depends_on_others(const Job *job)
{
	return job->has_outer_factory || job->partner != NULL || job->joiners.count > 0 ||
		   job->reload_id != NO_RELOAD || job->ceiling == NO_HEIGHT;
}

static bool
can_join(const Job *job, const Chain *chain)
{
	const Loader *partner = job->partner ? loader_find(chain, job->partner) : NULL;

	return partner ? resume_height(partner) == job->position && joinable(partner)
				   : job->partner != NULL;
}

/*
 * Give a table its start, or the loader that it has caught up with. True if any had a need.
 */
bool
job_place_tables(const Job *job, const Chain *chain)
{
	int64 head = sources_height(job->loading->sources);
	bool joins = can_join(job, chain);
	bool is_needed = false;
	ListCell *cell;

	foreach (cell, job->tables)
	{
		const Listing *listing = &((EventTable *) lfirst(cell))->listing;
		bool starts = listing->start_height == NO_HEIGHT && head != NO_HEIGHT;

		if (starts || joins)
			private_run(starts ? "SELECT reorg_guard.start_event_table($1, $2, $3)"
							   : "SELECT reorg_guard.join_loader($1, $2)",
						SQL_ARGS(int64_arg(chain->id), int64_arg(listing->table.guard_id),
								 int64_arg(head)),
						NULL, NULL);
		is_needed |= starts || joins;
	}
	return is_needed;
}
