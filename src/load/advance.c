/*
 * advance.c
 *	  Write new rows and move their loader, by the rules of reorg_advance().
 */
#include "postgres.h"

#include "api/loader.h"
#include "base/transaction.h"
#include "dataset/insert.h"
#include "load/advance.h"
#include "load/clock.h"
#include "load/entries.h"
#include "load/jobs.h"
#include "load/steps.h"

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

/* False if what was fetched has become useless. */
bool
job_advance(Job *job, const Fetch *fetch, Rows rows)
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
