/*
 * write.c
 *	  Write the ranges that are ready, each job's in order and in transactions of its own.
 *
 * A loader moves only by reorg_advance()'s rules. A write that fails or runs out of time is
 * halved until it is one block, so that all before that block is loaded. A job whose
 * triggers are slow asks for a process of its own.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timeout.h"

#include "api/loader.h"
#include "base/patience.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/event.h"
#include "catalog/loader_lock.h"
#include "dataset/compare.h"
#include "dataset/factory.h"
#include "dataset/insert.h"
#include "fetch/checks.h"
#include "lineage/history.h"
#include "load/entries.h"
#include "load/jobs.h"
#include "load/plan.h"
#include "load/range.h"
#include "load/standard.h"
#include "load/write.h"

/* Of reorg_guard.table_timeout. Without triggers, only the disk can be slow. */
#define PLAIN_WRITE_FACTOR 10
#define MOST_DOUBLINGS 10

/* A write is slow if it takes this part of its time, and so long for each row. */
#define SLOW_PART 4
#define SLOW_ROW_MS 1
#define SLOW_WRITES 2

/* A job that runs out of time, and has no process of its own, leaves others most of it. */
#define PAUSE_PER_WAIT 5

/* The write under way. */
static TimestampTz began_at = 0;
static int allowed_ms = 0;

/* Begins a transaction. NULL if the chain or the extension is gone. */
Chain *
begin_with_chain(int64 chain_id)
{
	transaction_begin(LOADING_ACTIVITY);
	return schema_is_installed() ? chain_by_id(chain_id, LATEST) : NULL;
}

/* For a transaction that a crash may take back without any reader's noticing. */
static void
commit_without_waiting(void)
{
	(void) set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

static void
start_clock(const Job *job, bool has_triggers)
{
	int64 allowed = (int64) table_timeout * (has_triggers ? 1 : PLAIN_WRITE_FACTOR);

	began_at = GetCurrentTimestamp();
	allowed_ms = (int) Min(allowed << job->doublings, INT_MAX);
	enable_timeout_after(STATEMENT_TIMEOUT, allowed_ms);
}

static void
stop_clock(Job *job, int rows, bool has_triggers)
{
	int64 took_ms = (GetCurrentTimestamp() - began_at) / 1000;
	bool is_slow = has_triggers && took_ms > table_timeout / SLOW_PART &&
				   took_ms > (int64) rows * SLOW_ROW_MS;

	disable_timeout(STATEMENT_TIMEOUT, true);
	CHECK_FOR_INTERRUPTS();
	began_at = 0;
	if (took_ms < allowed_ms / 2)
	{
		job->most_blocks = Min(2 * job->most_blocks, MOST_BLOCKS_WRITTEN);
		job->doublings = Max(job->doublings - (took_ms < allowed_ms / SLOW_PART), 0);
	}
	if (rows == 0)
		return;
	job->slow_writes = is_slow ? job->slow_writes + 1 : 0;
	job->quick_writes = is_slow ? 0 : Min(job->quick_writes + 1, INT_MAX - 1);
	job->is_slow |= job->slow_writes >= SLOW_WRITES && list_length(job->loading->jobs) > 1;
}

/*
 * In a transaction of its own, so that the chain's lock is not held while rows are written.
 */
static bool
record_end(const Loading *loading, Fetch *fetch)
{
	Chain *chain = begin_with_chain(loading->chain_id);
	Header *anchor = NULL;

	if (chain != NULL && (chain = chain_lock_by_id(chain->id)) != NULL)
		anchor = header_by_key(chain, fetch->anchor->hash.key);
	commit_without_waiting();
	if (anchor != NULL && anchor->status == STATUS_CANONICAL &&
		record_sparse_checkpoint(chain, header_copy(fetch->end)))
		fetch->end->status = STATUS_CANONICAL;
	transaction_commit();
	return fetch->end->status == STATUS_CANONICAL;
}

/* So too this. Until it works, a reorg keeps the job from writing. */
static void
release_loader(const Job *job, int64 to)
{
	Chain *chain = begin_with_chain(job->loading->chain_id);

	if (chain != NULL)
		release_for_worker(chain, job->loader, job->position, to);
	transaction_commit();
}

/*
 * With its lock held, no table joins the loader and no reorg moves it. NULL if what was
 * fetched up to this height has become useless.
 */
static Loader *
lock_if_unchanged(Job *job, Chain *chain, int64 to)
{
	Loader *loader = chain ? loader_find(chain, job->loader) : NULL;
	int64 reorg_id = job->loading->reorg_id;

	if (loader == NULL)
		return NULL;
	loader = loader_lock(loader, loader->position);
	return loader->id == job->loader_id && job_is_current(job, chain) &&
				   follow_revision(chain->id) == job->loading->settings->revision &&
				   lowest_fork_since(chain, &reorg_id) >= to &&
				   job_survey(job, chain, loader) && to < loader->held_from
			   ? loader
			   : NULL;
}

static void
pass_empty_heights(const Job *job, Loader *loader, int64 to)
{
	const Header *last;

	if (to < loader->position)
		return;
	last = canonical_at(loader->chain, to);
	take_empty_batch(loader, to, last ? last->hash.key : NULL, !job->is_fresh);
}

/*
 * State can be read and undone only as of a batch's end. So each block that a view or a cut
 * has yet to release, or that a reorg may well take, is a batch of its own.
 */
static void
write_batches(const Job *job, Chain *chain, Loader *loader, Rows rows, const Header *end,
			  bool has_triggers)
{
	int64 settled = !job->has_state
						? MAX_HEIGHT
						: Min(private_int64("SELECT reorg_guard.released_by_all($1)",
											SQL_ARGS(int64_arg(loader->id))),
							  job->loading->tip - NEAR_THE_TIP);

	for (int first = 0, next = 0; first < rows.count; first = next)
	{
		const FetchedBlock *block = rows.rows[first].block;
		int64 to = Min(Max(block->height, settled), end->height);

		while (next < rows.count && rows.rows[next].block->height <= to)
			next++;
		if (block->height > settled)
			pass_empty_heights(job, loader, block->height - 1);
		block = rows.rows[next - 1].block;
		if (to == end->height)
			take_batch(chain, loader, to, end->hash.key, job->has_state);
		else
			take_batch(chain, loader, block->height, block_hash(block).key, true);
		insert_rows(rows.rows + first, next - first, has_triggers);
	}
	pass_empty_heights(job, loader, end->height);
}

static void
finish_tables(const Job *job, const Fetch *fetch, int64 from, int64 to)
{
	ListCell *cell;

	foreach (cell, job->tables)
	{
		EventTable *table = lfirst(cell);

		if (job->purpose != RELOAD_HISTORY &&
			(table->has_skipped || job->reload_id != NO_RELOAD))
			note_skipped(table, fetch->blocks, from, to);
		table->has_skipped = false;
		if (table->listing.is_factory && job->reload_id == NO_RELOAD)
			keep_children(table->listing.table, to + 1);
	}
}

/* As any loader does it. False if what was fetched has become useless. */
static bool
advance(Job *job, const Fetch *fetch, Rows rows)
{
	const Header *end = fetch->end;
	int64 from = job->position;
	Chain *chain = begin_with_chain(job->loading->chain_id);
	Loader *loader = lock_if_unchanged(job, chain, end->height);
	bool has_triggers = loader != NULL && lock_tables(job->tables, rows);

	/* A table may have been altered before we locked it. */
	if (loader == NULL || !job_is_current(job, chain))
	{
		transaction_commit();
		return false;
	}
	chain = check_batch(chain, loader, from, end->height, end->hash);
	if (job->is_fresh)
		private_run("SELECT reorg_guard.forget_loaded($1, $2)",
					SQL_ARGS(int64_arg(loader->id), int64_arg(from)), NULL, NULL);
	if (rows.count == 0)
	{
		commit_without_waiting();
		pass_empty_heights(job, loader, end->height);
	}
	else
	{
		start_clock(job, has_triggers);
		write_batches(job, chain, loader, rows, end, has_triggers);
		stop_clock(job, rows.count, has_triggers);
	}
	if (job->lists.guards.count > 0 && (has_triggers || job->lists.foreseen != NIL) &&
		!entries_were_foreseen(job, from, end->height))
	{
		transaction_roll_back();
		return false;
	}
	finish_tables(job, fetch, from, end->height);
	transaction_commit();

	job->position = end->height + 1;
	job->is_fresh = false;
	job->advanced_at = GetCurrentTimestamp();
	return true;
}

/* Holes are forgotten under the chain's lock, which no write of rows may hold. */
static void
finish_reloading(const Job *job, int64 to, int64 ticket)
{
	const Listing *listing = &((EventTable *) linitial(job->tables))->listing;

	if (begin_with_chain(job->loading->chain_id) != NULL &&
		chain_lock_by_id(job->loading->chain_id) != NULL)
	{
		private_run("SELECT reorg_guard.note_reloaded($1, $2, $3, $4)",
					SQL_ARGS(int64_arg(job->reload_id), int64_arg(job->position),
							 int64_arg(to), int64_arg(ticket)),
					NULL, NULL);
		if (listing->is_factory)
			keep_children_again(listing->table, job->position, to + 1);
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
	Mending mending = {job->position,
					   fetch->to,
					   job->purpose == RELOAD_HISTORY,
					   table->is_list_of_history,
					   .confirms = are_confirmed,
					   job};

	for (int i = 0; i < fetch->suspects.count && table->has_narrowed; i++)
		if (!has_all_at(table, fetch, fetch->suspects.items[i]))
			int64s_append(&mending.spared, fetch->suspects.items[i]);
	return mending;
}

/* False if what was fetched has become useless, or needs a second opinion. */
static bool
reload(Job *job, const Fetch *fetch, Rows rows)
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

/* Through history with nothing in it, a commit now and then will do. */
static bool
is_worth_a_batch(const Job *job, const Range *range, Rows rows)
{
	const Fetch *fetch = range->fetch;
	bool has_skipped = false;
	ListCell *cell;

	foreach (cell, job->tables)
		has_skipped |= ((EventTable *) lfirst(cell))->has_skipped;
	return fetch->end != NULL && fetch->end->height >= job->position &&
		   (rows.count > 0 || has_skipped || fetch->method.is_recent || fetch->wants_end ||
			has_passed(job->advanced_at, COMMIT_INTERVAL_MS / 2));
}

static void
fail_at_end(Range *range)
{
	range->fetch->failure = FETCH_WRONG;
	range->fetch->why = "the node's block there conflicts with the recorded chain";
	range_fail(range);
}

static void
note_standard(Job *job, const Fetch *fetch)
{
	MemoryContext caller = CurrentMemoryContext;

	if (begin_with_chain(job->loading->chain_id) != NULL)
		standard_note(job, fetch, fetch->from);
	commit_without_waiting();
	transaction_commit();
	MemoryContextSwitchTo(caller);
}

/* True if it used the database. */
static bool
write_range(Job *job, Range *range)
{
	Fetch *fetch = range->fetch;
	Rows rows = rows_of_blocks(job->tables, fetch->blocks, fetch->to);
	int64 cursor = Max(job->cursor, fetch->to + 1);
	bool is_written = job->reload_id != NO_RELOAD || is_worth_a_batch(job, range, rows);
	bool is_mark = range == job->mark;

	job->writing = range;
	if (job->reload_id == NO_RELOAD && !is_mark && standard_is_news(job, fetch))
		note_standard(job, fetch);
	if (is_written && job->reload_id == NO_RELOAD)
	{
		if (fetch->end->status != STATUS_CANONICAL && !record_end(job->loading, fetch))
		{
			fail_at_end(range);
			return true;
		}
		if (fetch->end->height >= job->held_from)
			release_loader(job, fetch->end->height);
	}
	if (is_written &&
		!(job->reload_id ? reload(job, fetch, rows) : advance(job, fetch, rows)))
	{
		job->version = InvalidTransactionId;
		job_restart(job, job->position);
		return true;
	}
	range_leave(range, job);
	if (!is_mark)
		job_pass(job, cursor);
	return is_written;
}

static void
take_entries(Job *job)
{
	Chain *chain = begin_with_chain(job->loading->chain_id);

	job->lists.have_changed = false;
	if (lock_if_unchanged(job, chain, NO_HEIGHT) != NULL)
		entries_take(job);
	transaction_commit();
}

/* NULL if there is none. */
static Range *
next_to_write(const Job *job)
{
	Range *first = job->ranges ? linitial(job->ranges) : NULL;

	if (!TransactionIdIsValid(job->version))
		return NULL;
	if (job->mark != NULL && job->mark->is_ready)
		return job->mark;
	return first != NULL && first->is_ready && first->fetch->from == job->cursor ? first
																				 : NULL;
}

/* At most one transaction's worth, so that jobs take turns. True if it got any further. */
bool
job_write(Job *job)
{
	MemoryContext caller = CurrentMemoryContext;
	bool has_moved = false;
	bool has_written = false;
	Range *range;

	if (job->lists.have_changed)
	{
		take_entries(job);
		MemoryContextSwitchTo(caller);
		return true;
	}
	while (!has_written && (range = next_to_write(job)) != NULL)
	{
		MemoryContext context =
			AllocSetContextCreate(caller, "reorg_guard write", ALLOCSET_DEFAULT_SIZES);

		MemoryContextSwitchTo(context);
		has_written = write_range(job, range);
		has_moved = true;
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
	}
	return has_moved;
}

static void
note_slow_write(Job *job, int64 blocks)
{
	job->is_slow = true;
	job->quick_writes = 0;
	job->most_blocks = Max(blocks / SLOW_PART, 1);
	job->doublings = Min(job->doublings + (blocks <= 1), MOST_DOUBLINGS);
	if (((Job *) linitial(job->loading->jobs))->loader_id !=
		((Job *) llast(job->loading->jobs))->loader_id)
		back_off_at_least(&job->back_off, (int64) PAUSE_PER_WAIT * allowed_ms);
	job_note_trouble(
		job, CAUSE_SLOW_WRITE,
		psprintf("writing from block %lld takes too long", (long long) job->cursor),
		job->loading->settings->patience_ms);
}

/* A state table refuses whatever is written outside its own loader's batch. */
static Cause
cause_of(const Job *job, const ErrorData *error, Culprit culprit)
{
	return error->sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE &&
				   culprit.guard_id != NO_GUARD &&
				   (job->reload_id != NO_RELOAD || job->partner != NULL)
			   ? CAUSE_OUT_OF_ORDER
			   : CAUSE_ERROR;
}

/* After an error, once its transaction is rolled back. */
void
job_abandon_step(Job *job, const ErrorData *error)
{
	int code = error->sqlerrcode;
	int64 blocks = job->writing ? fetch_blocks(job->writing->fetch) : 0;
	bool is_late =
		began_at != 0 && code == ERRCODE_QUERY_CANCELED && has_passed(began_at, allowed_ms);
	bool may_pass = code == ERRCODE_LOCK_NOT_AVAILABLE || code == ERRCODE_QUERY_CANCELED;
	Culprit culprit = triggers_take_culprit();

	disable_timeout(STATEMENT_TIMEOUT, false);
	began_at = 0;
	job->is_broken = job->writing == NULL;
	job->standard = STANDARD_UNKNOWN;
	job->served_by = 0;
	job_restart(job, job->cursor);
	if (is_late)
		note_slow_write(job, blocks);
	else if (blocks > 1 && !may_pass)
	{
		job->most_blocks = blocks / 2;
		return;
	}
	else
	{
		back_off_after_failure(&job->back_off, 0);
		job_note_trouble(
			job, cause_of(job, error, culprit),
			blocks == 0 || may_pass ? error->message
									: psprintf("cannot write block %lld: %s",
											   (long long) job->cursor, error->message),
			may_pass || ERRCODE_TO_CATEGORY(code) == ERRCODE_TRANSACTION_ROLLBACK
				? job->loading->settings->patience_ms
				: 0);
	}
	job->status.culprit = culprit;
}
