/*
 * steps.c
 *	  What a job's transactions begin and end with.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/transaction.h"
#include "base/version.h"
#include "catalog/event.h"
#include "catalog/loader_lock.h"
#include "dataset/factory.h"
#include "dataset/insert.h"
#include "load/jobs.h"
#include "load/steps.h"

/* Begins a transaction. NULL if the chain or the extension is gone. */
Chain *
begin_with_chain(int64 chain_id)
{
	transaction_begin(LOADING_ACTIVITY);
	return schema_is_installed() ? chain_by_id(chain_id, LATEST) : NULL;
}

/* For a transaction that a crash may take back without any reader's noticing. */
void
commit_without_waiting(void)
{
	(void) set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * With its lock held, no table joins the loader and no reorg moves it. NULL if what was
 * fetched up to this height has become useless.
 */
Loader *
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

void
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
