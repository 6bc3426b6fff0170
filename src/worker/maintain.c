/*
 * maintain.c
 *	  One pass of upkeep over every chain, for the worker and the job.
 *
 * A pass sweeps each chain, prunes it and settles its cuts, in steps that each
 * hold the chain's lock briefly. One chain's failure does not stop the others.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/cut.h"
#include "catalog/pulse.h"
#include "catalog/worker_state.h"
#include "mirror/rounds.h"
#include "retract/sweep.h"
#include "worker/main.h"
#include "worker/maintain.h"

/* Loaders queue behind the chain's lock while we wait for a table's. */
#define TABLE_LOCK_TIMEOUT "1s"

typedef enum Stage
{
	SWEEPING,
	PRUNING,
	SETTLING,
	DONE
} Stage;

typedef struct Step
{
	int64 chain_id;
	bool first;
	Stage stage;
} Step;

static void
take_step(void *arg)
{
	Step *step = arg;
	Chain *chain = step->stage == SETTLING ? chain_by_id(step->chain_id, LATEST)
										   : chain_lock_by_id(step->chain_id);
	int guc_level = NewGUCNestLevel();

	set_local("lock_timeout", TABLE_LOCK_TIMEOUT);
	if (chain == NULL)
		step->stage = DONE;
	else if (step->stage == SWEEPING)
		step->stage = sweep_step(chain, step->first) ? SWEEPING : PRUNING;
	else if (step->stage == PRUNING)
		step->stage = private_int64("SELECT reorg_guard.prune($1)",
									SQL_ARGS(int64_arg(chain->id))) > 0
						  ? PRUNING
						  : SETTLING;
	else
	{
		if (chain_has_cuts(chain))
			private_run("SELECT reorg_guard.settle_cuts($1, 'pass')",
						SQL_ARGS(int64_arg(chain->id)), NULL, NULL);
		step->stage = DONE;
	}
	step->first = false;
	AtEOXact_GUC(false, guc_level);
}

/*
 * Called in a transaction, and in a memory context that outlives it.
 * "between_steps" may commit and begin another.
 */
void
maintain(void (*between_steps)(void))
{
	MemoryContext pass_context = CurrentMemoryContext;
	MemoryContext step_context =
		AllocSetContextCreate(pass_context, "reorg_guard step", ALLOCSET_DEFAULT_SIZES);
	List *chains = chain_list(NULL, LATEST);
	const char *last_error = NULL;
	ListCell *cell;

	foreach (cell, chains)
	{
		Chain *chain = lfirst(cell);
		Step step = {.chain_id = chain->id, .first = true};

		while (step.stage != DONE)
		{
			ErrorData *error;

			MemoryContextSwitchTo(step_context);
			PushActiveSnapshot(GetTransactionSnapshot());
			error = attempt(take_step, &step);
			PopActiveSnapshot();
			MemoryContextSwitchTo(pass_context);

			/* A busy chain is simply left to the next pass. */
			if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			{
				last_error = psprintf("could not maintain chain \"%s\": %s", chain->name,
									  error->message);
				ereport(WARNING,
						(errcode(error->sqlerrcode), errmsg_internal("%s", last_error)));
				pulse_note_upkeep(chain->id, true);
			}
			if (error == NULL && step.stage == DONE)
				pulse_note_upkeep(chain->id, false);
			if (error != NULL)
				step.stage = DONE;
			MemoryContextReset(step_context);
			MemoryContextSwitchTo(step_context);
			between_steps();
			MemoryContextSwitchTo(pass_context);
		}
	}
	MemoryContextDelete(step_context);
	worker_note_pass(last_error);
	pulse_note_upkeep(WHOLE_DATABASE, false);
}

/* From now on, health expects this kind of upkeep. */
void
note_upkeep(const char *kind)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	private_run("SELECT reorg_guard.note_upkeep($1)", SQL_ARGS(string_arg(kind)), NULL,
				NULL);
	PopActiveSnapshot();
}

static bool
called_by_pg_cron(void)
{
	return strcmp(MyBgworkerEntry ? MyBgworkerEntry->bgw_library_name : application_name,
				  "pg_cron") == 0;
}

/* The job brings back a worker that a restart has ended. A call by hand retires a dead job.
 */
static void
note_caller(void)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	if (called_by_pg_cron())
	{
		note_upkeep("job");
		if (private_int64("SELECT count(*) FROM reorg_guard.upkeep WHERE kind = 'worker'",
						  NO_SQL_ARGS) > 0)
			worker_revive();
	}
	else
		private_run("DELETE FROM reorg_guard.upkeep u WHERE reorg_guard.job_is_overdue(u)",
					NO_SQL_ARGS, NULL, NULL);
	PopActiveSnapshot();
}

static void
stay_in_transaction(void)
{
}

SQL_FUNCTION(reorg_maintain);

Datum
reorg_maintain(PG_FUNCTION_ARGS)
{
	bool may_commit = fcinfo->context != NULL && IsA(fcinfo->context, CallContext) &&
					  !castNode(CallContext, fcinfo->context)->atomic;
	MemoryContext context;

	PreventCommandIfReadOnly("reorg_maintain()");
	require_current_schema();
	SPI_connect_ext(may_commit ? SPI_OPT_NONATOMIC : 0);
	context = CurrentMemoryContext;
	if (may_commit)
		procedure_commit();
	MemoryContextSwitchTo(context);
	note_caller();
	maintain(may_commit ? procedure_commit : stay_in_transaction);

	/* Last, so that no chain's lock is held while another server is waited for. */
	MemoryContextSwitchTo(context);
	for (Int64List mirrors = all_mirrors(); mirrors.count > 0;)
		mirrors = mirrors_take_turns(mirrors, may_commit);
	SPI_finish();
	PG_RETURN_VOID();
}
