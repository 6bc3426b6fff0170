/*
 * jobs.c
 *	  Keep a process's jobs in step with the event tables that users define.
 *
 * Whatever changes a definition invalidates the relation cache of that table or of
 * reorg_guard.event_table. So nothing is read again until then, and a job whose tables are
 * as they were goes on undisturbed.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/invalidation.h"
#include "load/jobs.h"

/* What a job is to be made of. */
typedef struct Outline
{
	int64 key[2]; /* its loader and its reload */
	List *listings;
	Int64List joiners;
	ReloadPurpose purpose;
	bool has_state;
	bool is_made;
} Outline;

static bool is_outdated = true;

/* The relations whose changes concern us. */
static HTAB *watched = NULL;

static void
note_change(Datum arg, Oid relid)
{
	is_outdated |= !OidIsValid(relid) || watched == NULL ||
				   hash_search(watched, &relid, HASH_FIND, NULL) != NULL;
}

void
jobs_init(void)
{
	on_relation_change(note_change);
}

void
jobs_may_be_outdated(void)
{
	is_outdated = true;
}

SQL_FUNCTION(reorg_guard_outdate_jobs);

/* reorg_guard.outdate_jobs(): in every process, once this transaction commits. */
Datum
reorg_guard_outdate_jobs(PG_FUNCTION_ARGS)
{
	CacheInvalidateRelcacheByRelid(store_oid(EVENT_TABLE_TABLE));
	PG_RETURN_VOID();
}

bool
jobs_are_outdated(void)
{
	return is_outdated;
}

/* Tables that have gone stay, which costs at most a needless look. */
static void
watch(Oid relid)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Oid)};
	bool is_known;

	if (watched == NULL)
		watched = hash_create("reorg_guard tables", 16, &control, HASH_ELEM | HASH_BLOBS);
	hash_search(watched, &relid, HASH_ENTER, &is_known);

	/* It may have changed between our reading it and now. */
	is_outdated |= !is_known;
}

static Outline *
outline_for(HTAB *outlines, int64 loader_id, int64 reload_id, HASHACTION action)
{
	int64 key[] = {loader_id, reload_id};
	bool found;
	Outline *outline = hash_search(outlines, key, action, &found);

	if (outline != NULL && !found)
		*outline = (Outline){{loader_id, reload_id}};
	return outline;
}

static void
outline_reloads(HTAB *outlines, const Chain *chain, List *listings)
{
	Int64List reloads =
		private_int64s("SELECT unnest(ARRAY[id, guard_id,"
					   " array_position('{asked, proof, recheck, history}', purpose) - 1])"
					   " FROM reorg_guard.reloading WHERE chain_id = $1",
					   SQL_ARGS(int64_arg(chain->id)));
	ListCell *cell;

	for (int i = 0; i < reloads.count; i += 3)
		foreach (cell, listings)
		{
			Placement table = ((Listing *) lfirst(cell))->table;
			Outline *outline;

			if (table.guard_id != reloads.items[i + 1])
				continue;
			outline = outline_for(outlines, table.loader_id, reloads.items[i], HASH_ENTER);
			outline->listings = list_make1(lfirst(cell));
			outline->purpose = (ReloadPurpose) reloads.items[i + 2];
		}
}

static void
outline_loaders(HTAB *outlines, Chain *chain, List *listings)
{
	List *guards = guard_list(chain);
	ListCell *cell;

	foreach (cell, listings)
	{
		Placement table = ((Listing *) lfirst(cell))->table;
		Outline *outline = outline_for(outlines, table.loader_id, NO_RELOAD, HASH_ENTER);

		outline->listings = lappend(outline->listings, lfirst(cell));
		watch(table.relid);
		if (OidIsValid(((Listing *) lfirst(cell))->watch))
			watch(((Listing *) lfirst(cell))->watch);
	}
	foreach (cell, listings)
	{
		const Listing *listing = lfirst(cell);
		const Loader *wanted = loader_find(chain, listing->wanted_loader);
		Outline *outline = wanted && wanted->id != listing->table.loader_id
							   ? outline_for(outlines, wanted->id, NO_RELOAD, HASH_FIND)
							   : NULL;

		if (outline != NULL)
			int64s_append(&outline->joiners, listing->table.loader_id);
	}
	foreach (cell, guards)
	{
		const Guard *guard = lfirst(cell);
		Outline *outline = outline_for(outlines, guard->loader_id, NO_RELOAD, HASH_FIND);

		if (outline != NULL)
			outline->has_state |= guard->kind == GUARD_STATE;
	}
}

static HTAB *
read_outlines(Chain *chain, List *listings)
{
	HASHCTL control = {.keysize = 2 * sizeof(int64),
					   .entrysize = sizeof(Outline),
					   .hcxt = CurrentMemoryContext};
	HTAB *outlines = hash_create("reorg_guard outlines", 16, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	outline_loaders(outlines, chain, listings);
	outline_reloads(outlines, chain, listings);
	return outlines;
}

static bool
fits_outline(const Job *job, const Outline *outline)
{
	if (outline == NULL || list_length(outline->listings) != list_length(job->tables) ||
		outline->has_state != job->has_state)
		return false;
	for (int i = 0; i < list_length(job->tables); i++)
		if (!listings_equal(&((EventTable *) list_nth(job->tables, i))->listing,
							list_nth(outline->listings, i)))
			return false;
	return true;
}

void
job_free(Job *job)
{
	ListCell *cell;

	job_restart(job, MAX_HEIGHT);
	status_clear(&job->status);
	foreach (cell, job->tables)
		table_close_plan(lfirst(cell));
	MemoryContextDelete(job->context);
}

/* False if one is gone. */
static bool
read_tables(Job *job, const Chain *chain, List *listings)
{
	ListCell *cell;

	foreach (cell, listings)
	{
		EventTable *table =
			table_read(chain->id, lfirst(cell), job->tables, job->reload_id);

		if (table == NULL)
			return false;
		job->tables = lappend(job->tables, table);
		table->takes_all = table->has_narrowed && job->reload_id != NO_RELOAD &&
						   job->purpose != RELOAD_HISTORY;
		job->discovers |= table_discovers(table);
		job->has_outer_factory |=
			root_source(table)->children != NULL && table->inner_factory == NULL;
		job->has_logs |= needs_have_filter(table->dataset->declare(table, NIL, job));
		job->walks_blocks |=
			parts_of_every_block(table->dataset->declare(table, NIL, job), MAX_HEIGHT) != 0;
		if (table->list != NULL && job->reload_id == NO_RELOAD)
			int64s_append(&job->lists.guards, table->listing.table.guard_id);
		if (job->reload_id == NO_RELOAD &&
			strcmp(table->listing.wanted_loader, job->loader) != 0)
			job->partner = table->listing.wanted_loader;
	}
	return true;
}

static void
add_job(Loading *loading, const Chain *chain, const Outline *outline)
{
	const Loader *loader = loader_by_id(chain, outline->key[0]);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard job",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Job *job = palloc(sizeof(Job));

	*job =
		(Job){context,
			  loading,
			  outline->key[0],
			  pstrdup(loader ? loader->name : ""),
			  outline->key[1],
			  outline->purpose,
			  .has_state = outline->has_state,
			  .position = NO_HEIGHT,
			  .created_at = GetCurrentTimestamp(),
			  .lists = {.restarted_at = NO_HEIGHT, .waiting_since = GetCurrentTimestamp()},
			  .most_ranges = MOST_RANGES_OF_JOB,
			  .most_blocks = MOST_BLOCKS_WRITTEN,
			  .status = {CAUSE_UNKNOWN, .height = NO_HEIGHT}};
	if (loader != NULL && read_tables(job, chain, outline->listings))
	{
		MemoryContextSetParent(context, loading->context);
		MemoryContextSwitchTo(loading->context);
		loading->jobs = lappend(loading->jobs, job);
	}
	else
		is_outdated = true;
	MemoryContextSwitchTo(caller);
}

static bool
is_in_share(const Share *share, int64 loader_id)
{
	return share->only != NO_LOADER ? loader_id == share->only
									: !int64s_contain(share->apart, loader_id);
}

static void
set_joiners(Job *job, const Outline *outline)
{
	MemoryContext caller = MemoryContextSwitchTo(job->context);

	job->joiners.count = 0;
	for (int i = 0; i < outline->joiners.count; i++)
		int64s_append(&job->joiners, outline->joiners.items[i]);
	job->version = InvalidTransactionId;
	job->is_unheld = job->lists.are_checked = false;
	MemoryContextSwitchTo(caller);
}

/* False if the chain has no event table that runs, in this process or another. */
static bool
refresh_once(Loading *loading, Chain *chain, const Share *share)
{
	List *listings = listings_read(chain->id);
	HTAB *outlines = read_outlines(chain, listings);
	HASH_SEQ_STATUS scan;
	Outline *outline;
	ListCell *cell;

	foreach (cell, loading->jobs)
	{
		Job *job = lfirst(cell);

		outline = outline_for(outlines, job->loader_id, job->reload_id, HASH_FIND);
		if (is_in_share(share, job->loader_id) && fits_outline(job, outline))
			outline->is_made = true;
		else
		{
			loading->jobs = foreach_delete_current(loading->jobs, cell);
			job_free(job);
		}
	}
	hash_seq_init(&scan, outlines);
	while ((outline = hash_seq_search(&scan)) != NULL)
		if (!outline->is_made && is_in_share(share, outline->key[0]))
			add_job(loading, chain, outline);
	foreach (cell, loading->jobs)
	{
		Job *job = lfirst(cell);

		set_joiners(job, outline_for(outlines, job->loader_id, job->reload_id, HASH_FIND));
	}
	return listings != NIL;
}

/* False if the process has nothing left to do. Called in a transaction. */
bool
jobs_refresh(Loading *loading, Chain *chain, const Share *share)
{
	bool has_tables;

	if (!is_outdated)
		return true;
	watch(store_oid(EVENT_TABLE_TABLE));
	is_outdated = false;
	has_tables = refresh_once(loading, chain, share);
	return share->only == NO_LOADER ? has_tables : loading->jobs != NIL;
}

/* Once the locks are held under which its definition cannot change. */
bool
job_is_current(const Job *job, Chain *chain)
{
	return !is_outdated ||
		   fits_outline(job, outline_for(read_outlines(chain, listings_read(chain->id)),
										 job->loader_id, job->reload_id, HASH_FIND));
}
