/*
 * schedule.c
 *	  The worker's set of followed chains: settings, timing and errors.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/query.h"
#include "base/version.h"
#include "catalog/pulse.h"
#include "follow/poll.h"
#include "follow/schedule.h"

#define SHORTEST_BACK_OFF_MS 100
#define LONGEST_BACK_OFF_MS 10000
#define LONGEST_RETRY_AFTER_SECONDS 3600
#define LONGEST_PAUSE_SECONDS 60
#define MAX_DOUBLINGS 10

enum
{
	COL_CHAIN_ID,
	COL_REVISION,
	COL_PROTOCOL,
	COL_URL,
	COL_HTTP_HEADERS,
	COL_COOKIE_FILE,
	COL_CA_FILE,
	COL_START_HEIGHT,
	COL_POLL,
	COL_TIMEOUT,
	COL_BATCH_SIZE,
	COL_USE_FINALITY,
	COL_BACKFILLED,
	COL_NETWORK,
	COL_LAST_ERROR
};

static List *followers = NIL;

/* Whose step is under way, and so to blame for an error. */
static Follower *stepping = NULL;

static int64
column_milliseconds(const StoreScan *scan, int column)
{
	Interval *interval = DatumGetIntervalP(column_datum(scan, column));

	return (interval->time + interval->day * USECS_PER_DAY) / 1000;
}

static List *
column_strings(const StoreScan *scan, int column)
{
	ArrayIterator elements = array_create_iterator(column_copy(scan, column), 0, NULL);
	List *strings = NIL;
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull))
		if (!isnull)
			strings = lappend(strings, TextDatumGetCString(value));
	return strings;
}

static void
add_follower(const StoreScan *scan)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard follower", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Follower *follower = palloc0(sizeof(Follower));

	follower->context = context;
	follower->poll_context =
		AllocSetContextCreate(context, "reorg_guard poll", ALLOCSET_DEFAULT_SIZES);
	follower->table = store_oid(FOLLOWER_TABLE);
	follower->chain_id = column_int64(scan, COL_CHAIN_ID);
	follower->revision = column_int64(scan, COL_REVISION);
	follower->endpoint = (Endpoint){
		.url = column_string(scan, COL_URL),
		.headers = column_strings(scan, COL_HTTP_HEADERS),
		.cookie_file = column_string(scan, COL_COOKIE_FILE),
		.ca_file = column_string(scan, COL_CA_FILE),
		.timeout_ms = (long) column_milliseconds(scan, COL_TIMEOUT),
	};
	follower->start_height = column_int64(scan, COL_START_HEIGHT);
	follower->poll_ms = column_milliseconds(scan, COL_POLL);
	follower->use_finality = column_bool(scan, COL_USE_FINALITY);
	follower->backfilled = column_bool(scan, COL_BACKFILLED);
	follower->network = column_string(scan, COL_NETWORK);
	follower->last_error = column_string(scan, COL_LAST_ERROR);
	node_open(&follower->node, protocol_by_name(column_string(scan, COL_PROTOCOL)),
			  &follower->endpoint, DatumGetInt32(column_datum(scan, COL_BATCH_SIZE)));

	pulse_begin(follower->chain_id, follower->revision);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(TopMemoryContext);
	followers = lappend(followers, follower);
	MemoryContextSwitchTo(caller);
}

static Follower *
with_revision(int64 revision)
{
	ListCell *cell;

	foreach (cell, followers)
	{
		Follower *follower = lfirst(cell);

		if (follower->revision == revision && follower->table == store_oid(FOLLOWER_TABLE))
			return follower;
	}
	return NULL;
}

/* Called in a transaction. Each reorg_follow() makes a new revision. */
void
followers_reload(void)
{
	List *current = NIL;
	StoreScan scan;
	ListCell *cell;

	scan_begin(&scan, FOLLOWER_BY_CHAIN, LATEST);
	while (scan_next(&scan, ForwardScanDirection))
	{
		int64 revision = column_int64(&scan, COL_REVISION);

		if (with_revision(revision) == NULL)
			add_follower(&scan);
		current = lappend(current, with_revision(revision));
	}
	scan_end(&scan);

	foreach (cell, followers)
	{
		Follower *follower = lfirst(cell);

		if (list_member_ptr(current, follower))
			continue;
		followers = foreach_delete_current(followers, cell);
		http_close(follower->node.rpc.http);
		MemoryContextDelete(follower->context);
	}
}

static void
begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, "following");
}

static void
commit_transaction(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/* NULL if it has been dropped. Reading it keeps the extension from being replaced. */
static Chain *
followed_chain(const Follower *follower)
{
	Chain *chain = schema_is_installed() ? chain_by_id(follower->chain_id, LATEST) : NULL;

	return chain != NULL && follower->table == store_oid(FOLLOWER_TABLE) ? chain : NULL;
}

static void
set_problem(Follower *follower, const char *problem)
{
	char *previous = follower->last_error;

	if (previous && problem ? strcmp(previous, problem) == 0 : previous == problem)
		return;
	follower->last_error = problem ? MemoryContextStrdup(follower->context, problem) : NULL;
	follower->error_is_unsaved = true;
	if (previous != NULL)
		pfree(previous);
}

/* Only a change is written and logged. */
static void
save_problem(Follower *follower)
{
	Chain *chain;

	follower->error_is_unsaved = false;
	begin_transaction();
	chain = followed_chain(follower);
	if (chain != NULL)
	{
		private_run("UPDATE reorg_guard.follower SET last_error = $3"
					" WHERE chain_id = $1 AND revision = $2",
					SQL_ARGS(int64_arg(chain->id), int64_arg(follower->revision),
							 string_arg(follower->last_error)),
					NULL, NULL);
		if (follower->last_error != NULL)
			ereport(LOG, (errmsg("following chain \"%s\": %s", chain->name,
								 follower->last_error)));
	}
	commit_transaction();
}

static void
rest(Follower *follower, TimestampTz since, int64 milliseconds)
{
	http_cancel(follower->node.rpc.http);
	follower->step = follower->paused = STEP_IDLE;
	follower->next_poll = TimestampTzPlusMilliseconds(since, milliseconds);
}

static void
back_off(Follower *follower, const char *problem)
{
	int64 delay = Max(follower->poll_ms, SHORTEST_BACK_OFF_MS)
				  << Min(follower->failures, MAX_DOUBLINGS);
	int64 asked = Min(follower->node.rpc.retry_after, LONGEST_RETRY_AFTER_SECONDS) * 1000;

	follower->failures = Min(follower->failures + 1, MAX_DOUBLINGS);
	delay = Max(Min(delay, LONGEST_BACK_OFF_MS), follower->poll_ms);
	set_problem(follower, problem);
	rest(follower, GetCurrentTimestamp(), Max(delay, asked));
}

/* Under a rate limit, a poll that began again each time might never get to its end. */
static void
pause_step(Follower *follower)
{
	FollowStep step = follower->step;

	/* A request that got through shows that the last pause was long enough. */
	if (follower->node.rpc.sent_from > 0 || step != STEP_STATUS)
		follower->failures = Min(follower->failures, follower->node.rpc.resumes - 1);
	back_off(follower, follower->node.rpc.failure);
	if (follower->node.rpc.retry_after <= LONGEST_PAUSE_SECONDS)
		follower->paused = step;
}

static void
begin_or_resume(Follower *follower)
{
	follower->poll_began = GetCurrentTimestamp();
	follower->step = follower->paused;
	if (follower->step == STEP_IDLE)
		follow_begin_poll(follower);
	else
		node_resume(&follower->node);
}

static void
take_answer(Follower *follower)
{
	const char *problem = NULL;
	StepResult result = STEP_LEVEL;
	Chain *chain;

	begin_transaction();
	chain = followed_chain(follower);
	if (chain != NULL)
		result = follow_take_answer(follower, chain, &problem);

	if (result == STEP_FAILED)
		back_off(follower, problem);
	else if (result == STEP_LEVEL || follower->made_progress)
	{
		follower->failures = 0;
		set_problem(follower, problem);
	}

	/* Poll again at once only for progress, or a stuck node would be flooded. */
	if (result == STEP_POLL_NOW && (follower->made_progress || !follower->is_retry))
	{
		follower->is_retry = !follower->made_progress;
		rest(follower, GetCurrentTimestamp(), 0);
	}
	else if (result == STEP_POLL_NOW || result == STEP_LEVEL)
	{
		follower->is_retry = false;
		rest(follower, follower->poll_began, follower->poll_ms);
	}
	commit_transaction();
}

static void
step(Follower *follower)
{
	if (follower->step != STEP_IDLE)
	{
		RpcProgress progress = node_poll(&follower->node);

		if (progress == RPC_FAILED)
			back_off(follower, follower->node.failure);
		else if (progress == RPC_THROTTLED)
			pause_step(follower);
		else if (progress == RPC_DONE)
			take_answer(follower);
	}
	if (follower->error_is_unsaved)
		save_problem(follower);
	if (follower->step == STEP_IDLE && GetCurrentTimestamp() >= follower->next_poll)
		begin_or_resume(follower);
}

/* Called outside a transaction. Returns when the next poll is due. */
TimestampTz
followers_work(void)
{
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz next =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LONGEST_BACK_OFF_MS);
	ListCell *cell;

	http_progress();
	foreach (cell, followers)
	{
		stepping = lfirst(cell);
		step(stepping);
		MemoryContextSwitchTo(caller);
		if (stepping->step == STEP_IDLE)
			next = Min(next, stepping->next_poll);
	}
	stepping = NULL;
	return next;
}

/* After an error, once its transaction is rolled back. False if it was no follower's. */
bool
followers_abandon_step(const ErrorData *error)
{
	Follower *follower = stepping;

	stepping = NULL;
	if (follower == NULL)
		return false;
	back_off(follower, psprintf("could not record headers: %s", error->message));
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		follower->failures = 0;
	return true;
}
