/*
 * raise_cuts.c
 *	  Raise cuts between the worker's passes.
 *
 * Loaders do nothing for cuts, so the worker looks for their commits. While no
 * transaction ends, only a delay can let a cut rise.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/cut.h"
#include "worker/raise_cuts.h"

/* Twice within the second that a cut may take to move, since a look can meet a lock. */
#define LOOK_INTERVAL_MS 400
#define CHAIN_LOCK_TIMEOUT "200ms"

static TimestampTz next_look = DT_NOEND;
static uint64 ended_at_last_look = 0;
static bool something_ended = true;

/* After a pass, which adding a cut sets off. */
void
cuts_may_have_changed(void)
{
	next_look = Min(next_look,
					TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOOK_INTERVAL_MS));
}

static void
raise_chain(void *arg)
{
	const Chain *chain = arg;
	int guc_level = NewGUCNestLevel();

	set_local("lock_timeout", CHAIN_LOCK_TIMEOUT);
	private_run("SELECT reorg_guard.settle_cuts($1, 'quick') WHERE $2 OR EXISTS"
				" (SELECT FROM reorg_guard.cut WHERE chain_id = $1 AND delay IS NOT NULL)",
				SQL_ARGS(int64_arg(chain->id), bool_arg(something_ended)), NULL, NULL);
	AtEOXact_GUC(false, guc_level);
}

/* Called outside a transaction. Returns when to call it again. */
TimestampTz
raise_cuts(void)
{
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz now = GetCurrentTimestamp();
	bool any_cut = false;
	uint64 ended;
	List *chains = NIL;
	ListCell *cell;

	if (now < next_look)
		return next_look;
	next_look = TimestampTzPlusMilliseconds(now, LOOK_INTERVAL_MS);

	transaction_begin("raising cuts");
	ended = transactions_ended();
	something_ended = ended != ended_at_last_look;
	ended_at_last_look = ended;
	MemoryContextSwitchTo(caller);
	if (schema_is_current())
		chains = chain_list(NULL, LATEST);

	foreach (cell, chains)
	{
		if (!chain_has_cuts(lfirst(cell)))
			continue;
		any_cut = true;

		/* Any error is left for the next pass to report. */
		if (attempt(raise_chain, lfirst(cell)) != NULL)
			ended_at_last_look = 0;
		transaction_commit();
		transaction_begin("raising cuts");
	}
	transaction_commit();
	MemoryContextSwitchTo(caller);
	if (!any_cut)
		next_look = DT_NOEND;
	return next_look;
}
