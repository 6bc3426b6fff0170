/*
 * rounds.c
 *	  Give mirrors their turns, for their worker and for reorg_maintain().
 *
 * A turn is one step and its commit, within a time limit. Whatever goes wrong is noted
 * for that mirror alone. schema/mirror/steps.sql has the step itself.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "base/attempt.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/transaction.h"
#include "catalog/heartbeat.h"
#include "mirror/remote.h"
#include "mirror/rounds.h"

#define DEFAULT_TIMEOUT_MS 20000
#define TIMEOUT_ERROR \
	"a step took longer than reorg_guard.mirror_timeout. The target's server may not " \
	"answer, or a table may be locked or lack an index on its height or key"

void
mirrors_define_settings(void)
{
	DefineCustomIntVariable("reorg_guard.mirror_timeout",
							"Time after which a step of a mirror is given up.", NULL,
							&mirror_timeout, DEFAULT_TIMEOUT_MS, 1, INT_MAX, PGC_SUSET,
							GUC_UNIT_MS, NULL, NULL, NULL);
}

static Int64List
list_ids(const char *sql, const SqlArg *args)
{
	Int64List ids;

	PushActiveSnapshot(GetTransactionSnapshot());
	ids = private_int64s(sql, args);
	PopActiveSnapshot();
	return ids;
}

/* The foreign servers that have targets, and 0 if this one has. */
Int64List
mirror_servers(void)
{
	return list_ids("SELECT DISTINCT reorg_guard.server_of(target)::bigint"
					" FROM reorg_guard.mirror",
					NO_SQL_ARGS);
}

/* One that fails has no work until all are tried again. */
#define IS_DUE "(NOT $1 OR has_work AND last_error IS NULL)"

Int64List
all_mirrors(bool only_with_work)
{
	return list_ids("SELECT id FROM reorg_guard.mirror_state WHERE " IS_DUE
					" ORDER BY server, id",
					SQL_ARGS(bool_arg(only_with_work)));
}

Int64List
mirrors_on(Oid server, bool only_with_work)
{
	return list_ids("SELECT id FROM reorg_guard.mirror_state WHERE " IS_DUE
					" AND server = $2 ORDER BY id",
					SQL_ARGS(bool_arg(only_with_work), oid_arg(server)));
}

static void
cancel_step(void)
{
	QueryCancelPending = true;
	InterruptPending = true;
}

static TimeoutId
step_timer(void)
{
	static TimeoutId timer = MAX_TIMEOUTS;

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, cancel_step);
	return timer;
}

SQL_FUNCTION(reorg_guard_allow_step);

/* reorg_guard.allow_step(milliseconds) gives the step that is under way a longer limit. */
Datum
reorg_guard_allow_step(PG_FUNCTION_ARGS)
{
	if (PG_GETARG_FLOAT8(0) > mirror_timeout && get_timeout_active(step_timer()))
	{
		set_local("reorg_guard.mirror_timeout", psprintf("%.0f", PG_GETARG_FLOAT8(0)));
		enable_timeout_after(step_timer(), mirror_timeout);
	}
	PG_RETURN_VOID();
}

/*
 * Returns whether it had gone off. If the step ended before it noticed, the timer's cancel
 * must not hit a later statement. Any other that is pending is the user's.
 */
static bool
stop_timer(bool was_canceled)
{
	disable_timeout(step_timer(), true);
	if (!get_timeout_indicator(step_timer(), true))
		return false;
	if (!was_canceled)
		QueryCancelPending = false;
	return true;
}

typedef struct Turn
{
	int64 mirror_id;
	bool has_more;
} Turn;

static void
take_step(void *arg)
{
	Turn *turn = arg;

	PushActiveSnapshot(GetTransactionSnapshot());
	turn->has_more = private_int64("SELECT reorg_guard.mirror_step($1)::int::bigint",
								   SQL_ARGS(int64_arg(turn->mirror_id))) == 1;
	PopActiveSnapshot();
}

static char *
describe_error(const ErrorData *error)
{
	if (error->detail != NULL &&
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION)
		return psprintf("%s: %s", error->message, error->detail);
	if (error->hint != NULL)
		return psprintf("%s. %s", error->message, error->hint);
	return error->message;
}

static void
note_error(int64 mirror_id, const char *message)
{
	char *warning;

	PushActiveSnapshot(GetTransactionSnapshot());
	warning = private_string(
		"SELECT format('%s: %s', target, reorg_guard.error_for_reader($2, tbl, target))"
		" FROM reorg_guard.mirror m JOIN reorg_guard.guard g ON g.id = guard_id"
		" WHERE m.id = $1 AND reorg_guard.note_mirror_error($1, $2)",
		SQL_ARGS(int64_arg(mirror_id), string_arg(message)));
	PopActiveSnapshot();
	if (warning != NULL)
		ereport(WARNING, (errmsg("could not copy to %s", warning)));
}

/* A local target's deferred constraints are checked at the commit. */
static ErrorData *
try_step(Turn *turn)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		error = attempt(take_step, turn);
		if (error == NULL)
			procedure_commit();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

/* True if it should have another. */
static bool
take_turn(int64 mirror_id)
{
	Turn turn = {mirror_id, false};
	ErrorData *error;
	bool was_canceled;
	bool timed_out;

	/* Until it ends, a step counts as failing; health allows it some time. */
	heartbeat_note_upkeep(mirror_id, true);
	enable_timeout_after(step_timer(), mirror_timeout);
	error = try_step(&turn);
	was_canceled = error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED;
	timed_out = stop_timer(was_canceled);
	if (was_canceled && !timed_out)
	{
		heartbeat_note_upkeep(mirror_id, false);
		ReThrowError(error);
	}
	if (error != NULL)
	{
		procedure_roll_back();
		note_error(mirror_id, timed_out ? TIMEOUT_ERROR : describe_error(error));
		procedure_commit();
	}
	heartbeat_note_upkeep(mirror_id, false);
	return error == NULL && turn.has_more;
}

/*
 * Called while connected to SPI, with no snapshot of its own, and free to commit. True if
 * one of them has more to do.
 */
bool
mirrors_take_turns(Int64List ids)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext turn_context =
		AllocSetContextCreate(caller, "reorg_guard mirror", ALLOCSET_DEFAULT_SIZES);
	bool has_more = false;

	for (int i = 0; i < ids.count; i++)
	{
		MemoryContextSwitchTo(turn_context);
		has_more |= take_turn(ids.items[i]);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(turn_context);
	}
	MemoryContextDelete(turn_context);
	return has_more;
}
