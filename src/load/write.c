/*
 * write.c
 *	  Write the ranges that are ready, each job's in order and in transactions of its own.
 *
 * A write that fails is halved until it is one block, so that all before that is loaded.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "api/loader.h"
#include "base/transaction.h"
#include "dataset/insert.h"
#include "lineage/history.h"
#include "load/advance.h"
#include "load/clock.h"
#include "load/entries.h"
#include "load/plan.h"
#include "load/reload.h"
#include "load/standard.h"
#include "load/steps.h"
#include "load/write.h"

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

/* In a transaction of its own too. Until it works, a reorg keeps the job from writing. */
static void
release_loader(const Job *job, int64 to)
{
	Chain *chain = begin_with_chain(job->loading->chain_id);

	if (chain != NULL)
		release_for_worker(chain, job->loader, job->position, to);
	transaction_commit();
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
		!(job->reload_id ? job_reload(job, fetch, rows) : job_advance(job, fetch, rows)))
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
	bool is_late = abandon_clock(error);
	bool may_pass = code == ERRCODE_LOCK_NOT_AVAILABLE || code == ERRCODE_QUERY_CANCELED;
	Culprit culprit = triggers_take_culprit();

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
