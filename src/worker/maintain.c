/*
 * maintain.c
 *	  One pass of upkeep over every chain, for the worker and the job.
 *
 * A pass sweeps each chain, prunes it and settles its cuts, in steps that each
 * hold the chain's lock briefly. Chains take turns, and one's failure does not
 * stop the others.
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
#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/cut.h"
#include "catalog/guard_relation.h"
#include "catalog/heartbeat.h"
#include "catalog/worker_state.h"
#include "mirror/rounds.h"
#include "retract/hold.h"
#include "retract/sweep.h"
#include "worker/main.h"
#include "worker/maintain.h"

/* For the chain's lock, when cuts are to move. */
#define QUEUE_TIMEOUT "1s"

typedef enum Stage
{
	LOOKING,
	SWEEPING,
	PRUNING,
	SETTLING,
	DONE
} Stage;

/* How far one chain has come in this pass. */
typedef struct Progress
{
	const Chain *chain;
	bool first;
	Stage stage;
} Progress;

typedef struct Pass
{
	void (*between_steps)(void);
	MemoryContext step_context;
	const char *last_error;
} Pass;

static bool
has_remote_table(Chain *chain)
{
	List *guards = guard_list(chain);
	ListCell *cell;

	foreach (cell, guards)
		if (may_be_remote(((Guard *) lfirst(cell))->relid))
			return true;
	return false;
}

static void
look_at_shards(void *guard)
{
	private_run("SELECT reorg_guard.look_at_shards($1)",
				SQL_ARGS(int64_arg(((Guard *) guard)->id)), NULL, NULL);
}

/*
 * A shard that does not answer is found out here, and is then not asked under the chain's
 * lock.
 */
static Stage
look(const Progress *progress)
{
	Chain *chain = chain_by_id(progress->chain->id, LATEST);
	List *guards = chain ? guard_list(chain) : NIL;
	ListCell *cell;

	wait_for_no_table();
	set_local("reorg_guard.patience", "fixed");
	foreach (cell, guards)
		if (may_be_remote(((Guard *) lfirst(cell))->relid))
			(void) attempt(look_at_shards, lfirst(cell));
	return SWEEPING;
}

static Stage
sweep_or_prune(const Progress *progress)
{
	Chain *chain = chain_lock_by_id(progress->chain->id);

	if (chain == NULL)
		return DONE;
	wait_for_no_table();
	if (progress->stage == SWEEPING)
		return sweep_step(chain, progress->first) ? SWEEPING : PRUNING;
	if (private_int64("SELECT reorg_guard.prune($1)", SQL_ARGS(int64_arg(chain->id))) > 0)
		return PRUNING;
	return SETTLING;
}

static Stage
settle(const Progress *progress)
{
	Chain *chain = chain_by_id(progress->chain->id, LATEST);

	set_local("lock_timeout", QUEUE_TIMEOUT);
	set_local("reorg_guard.patience", "growing");
	if (chain != NULL && chain_has_cuts(chain))
		private_run("SELECT reorg_guard.settle_cuts($1, 'pass')",
					SQL_ARGS(int64_arg(chain->id)), NULL, NULL);
	return DONE;
}

static void
take_step(void *arg)
{
	Progress *progress = arg;
	int guc_level = NewGUCNestLevel();

	if (progress->stage == LOOKING)
		progress->stage = look(progress);
	else
	{
		progress->stage =
			progress->stage == SETTLING ? settle(progress) : sweep_or_prune(progress);
		progress->first = false;
	}
	AtEOXact_GUC(false, guc_level);
}

static void
try_step(Pass *pass, Progress *progress)
{
	MemoryContext pass_context = MemoryContextSwitchTo(pass->step_context);
	const Chain *chain = progress->chain;
	ErrorData *error;

	PushActiveSnapshot(GetTransactionSnapshot());
	error = attempt(take_step, progress);
	PopActiveSnapshot();
	MemoryContextSwitchTo(pass_context);

	/* A busy chain is left to the next pass. Health speaks up if that goes on. */
	if (error != NULL && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		heartbeat_note_put_off(chain->id);
	else if (error != NULL)
	{
		pass->last_error =
			psprintf("could not maintain chain \"%s\": %s", chain->name, error->message);
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("could not maintain chain \"%s\": %s", chain->name,
								 error_for_reader(error->message, InvalidOid))));
		heartbeat_note_upkeep(chain->id, true);
	}
	if (error == NULL && progress->stage == DONE)
		heartbeat_note_upkeep(chain->id, false);
	if (error != NULL)
		progress->stage = DONE;
	MemoryContextReset(pass->step_context);
	MemoryContextSwitchTo(pass->step_context);
	pass->between_steps();
	MemoryContextSwitchTo(pass_context);
}

/* A turn ends when the chain is done, or a stage needs another step. */
static void
take_turn(Pass *pass, Progress *progress)
{
	Stage before;

	do
	{
		before = progress->stage;
		try_step(pass, progress);
	} while (progress->stage != before && progress->stage != DONE);
}

/*
 * Called in a transaction, and in a memory context that outlives it. "between_steps" may
 * commit and begin another. "is_overtaken" is asked when all have had a turn, and ends the
 * pass early. The next goes on from there, and is the first to see new work on other
 * chains.
 */
void
maintain(void (*between_steps)(void), bool (*is_overtaken)(void))
{
	Pass pass = {between_steps,
				 AllocSetContextCreate(CurrentMemoryContext, "reorg_guard step",
									   ALLOCSET_DEFAULT_SIZES)};
	List *chains = chain_list(NULL, LATEST);
	List *unfinished = NIL;
	ListCell *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach (cell, chains)
	{
		Progress *progress = palloc(sizeof(Progress));

		*progress =
			(Progress){lfirst(cell), .first = true,
					   .stage = has_remote_table(lfirst(cell)) ? LOOKING : SWEEPING};
		unfinished = lappend(unfinished, progress);
	}
	PopActiveSnapshot();
	do
	{
		foreach (cell, unfinished)
		{
			take_turn(&pass, lfirst(cell));
			if (((Progress *) lfirst(cell))->stage == DONE)
				unfinished = foreach_delete_current(unfinished, cell);
		}
	} while (unfinished != NIL && !(is_overtaken != NULL && is_overtaken()));

	MemoryContextDelete(pass.step_context);
	if (unfinished == NIL)
		worker_note_pass(pass.last_error);
	else if (pass.last_error != NULL)
		worker_note_error(pass.last_error);
	heartbeat_note_upkeep(WHOLE_DATABASE, false);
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

/*
 * The job brings back a worker that a restart has ended. A call by hand retires a dead job.
 */
static void
note_caller(void)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	if (called_by_pg_cron())
	{
		note_upkeep("job");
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

/* Only once the chains' locks are given up, since a target may keep us waiting. */
static void
keep_mirrors(bool may_commit)
{
	Int64List due = all_mirrors(false);

	if (may_commit)
		while (mirrors_take_turns(due))
			due = all_mirrors(true);
	else if (due.count > 0)
		ereport(WARNING, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
						  errmsg("mirrors are left out inside a transaction block"),
						  errhint("Call reorg_maintain() by itself, in autocommit mode.")));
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
	maintain(may_commit ? procedure_commit : stay_in_transaction, NULL);

	MemoryContextSwitchTo(context);
	keep_mirrors(may_commit);
	SPI_finish();
	PG_RETURN_VOID();
}
