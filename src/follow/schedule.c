/*
 * schedule.c
 *	  The worker's set of followed chains, and when each endpoint is asked.
 *
 * Each endpoint has its own scout, with its own requests and its own back-off, so one
 * that is slow delays no other.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"

#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/pulse.h"
#include "follow/backfill.h"
#include "follow/poll.h"
#include "follow/schedule.h"
#include "follow/status.h"
#include "node/pool.h"

#define LONGEST_WAIT_MS 10000
#define LONGEST_PAUSE_SECONDS 60

/* Loaders make way for headers this long after a pause, and for so many pauses in a row. */
#define HEADERS_FIRST_MS 1000
#define HEADERS_FIRST_FAILURES 8

/* A proxy may send each call to another node. Many polls in a row rule that chance out. */
#define DOUBTFUL_POLL_MS 100

static const char *const trouble_names[] = {
	[TROUBLE_FAILING] = "failing",			 [TROUBLE_BEHIND] = "behind",
	[TROUBLE_OTHER_BRANCH] = "other_branch", [TROUBLE_OTHER_NETWORK] = "other_network",
	[TROUBLE_UNSERVED] = "unserved",		 [TROUBLE_BROKEN_LINK] = "broken_link",
	[TROUBLE_HISTORY] = "history",
};

static List *followers = NIL;

/* Whose step is under way, and so to blame for an error. */
static Scout *stepping = NULL;

static Scout *
make_scout(Follower *follower, const Endpoint *endpoint)
{
	Scout *scout = palloc0(sizeof(Scout));
	const Protocol *protocol = protocol_by_name(follower->settings->protocol);
	RpcEndpoint *rpc = rpc_endpoint(endpoint, protocol->http, !protocol->refuses_batches);

	scout->follower = follower;
	scout->endpoint = endpoint;
	scout->heard_height = scout->held_height = scout->safe_height =
		scout->finalized_height = scout->denied_height = NO_HEIGHT;
	scout->judged_version = scout->held_version = NO_VERSION;
	node_open(&scout->node, protocol, rpc, follower->settings->check_parents);
	node_open(&scout->ahead, protocol, rpc, follower->settings->check_parents);
	return scout;
}

static Follower *
add_follower(int64 chain_id)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard follower", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Follower *follower = palloc0(sizeof(Follower));
	ListCell *cell;

	follower->context = context;
	follower->table = store_oid(FOLLOWER_TABLE);
	follower->loaded_at = GetCurrentTimestamp();
	follower->settings = follow_settings(chain_id);
	if (follower->settings != NULL)
	{
		foreach (cell, follower->settings->endpoints)
			follower->scouts =
				lappend(follower->scouts, make_scout(follower, lfirst(cell)));
		pulse_begin(chain_id, follower->settings->first_revision);
		MemoryContextSetParent(context, TopMemoryContext);
		MemoryContextSwitchTo(TopMemoryContext);
		followers = lappend(followers, follower);
	}
	MemoryContextSwitchTo(caller);
	return follower;
}

static Follower *
with_revision(int64 revision)
{
	ListCell *cell;

	foreach (cell, followers)
	{
		Follower *follower = lfirst(cell);

		if (follower->settings->revision == revision &&
			follower->table == store_oid(FOLLOWER_TABLE))
			return follower;
	}
	return NULL;
}

static void
close_follower(Follower *follower)
{
	ListCell *cell;

	foreach (cell, follower->scouts)
	{
		http_close(((Scout *) lfirst(cell))->node.rpc.http);
		http_close(((Scout *) lfirst(cell))->ahead.rpc.http);
	}
	MemoryContextDelete(follower->context);
}

/* Called in a transaction. A follower starts anew with each revision of its settings. */
void
followers_reload(void)
{
	Int64List chain_ids = followed_chains();
	List *current = NIL;
	ListCell *cell;

	for (int i = 0; i < chain_ids.count; i++)
	{
		Follower *follower = with_revision(follow_revision(chain_ids.items[i]));

		current = lappend(current, follower ? follower : add_follower(chain_ids.items[i]));
	}
	foreach (cell, followers)
	{
		Follower *follower = lfirst(cell);

		if (list_member_ptr(current, follower))
			continue;
		followers = foreach_delete_current(followers, cell);
		close_follower(follower);
	}
}

/* NULL if it has been dropped. Reading it keeps the extension from being replaced. */
static Chain *
followed_chain(const Follower *follower)
{
	Chain *chain =
		schema_is_installed() ? chain_by_id(follower->settings->chain_id, LATEST) : NULL;

	return chain != NULL && follower->table == store_oid(FOLLOWER_TABLE) ? chain : NULL;
}

static void
set_trouble(Scout *scout, Trouble trouble)
{
	scout->trouble = trouble;
	scout->trouble_is_known = true;
}

static bool
same_trouble(const Trouble *one, const Trouble *other)
{
	return one->kind == other->kind &&
		   (one->kind == TROUBLE_NONE ||
			(one->height == other->height && strcmp(one->text, other->text) == 0));
}

/* Only a change is written and logged. */
static void
save_trouble(Scout *scout)
{
	const Trouble *trouble =
		scout->trouble.kind != TROUBLE_NONE ? &scout->trouble : &scout->history_trouble;
	const char *text = trouble->kind != TROUBLE_NONE ? trouble->text : NULL;
	Chain *chain;

	if (!scout->trouble_is_known ||
		(scout->trouble_was_saved && same_trouble(trouble, &scout->saved_trouble)))
		return;
	transaction_begin("following");
	chain = followed_chain(scout->follower);
	if (chain != NULL)
		private_run("SELECT reorg_guard.note_endpoint($1, $2, $3, $4, $5)",
					SQL_ARGS(int64_arg(scout->follower->settings->revision),
							 int64_arg(scout->endpoint->id),
							 string_arg(trouble_names[trouble->kind]),
							 int64_arg(trouble->height), string_arg(text)),
					NULL, NULL);
	if (chain != NULL && text != NULL)
		ereport(LOG, (errmsg("following chain \"%s\" at endpoint \"%s\": %s", chain->name,
							 scout->endpoint->name, text)));
	transaction_commit();
	scout->saved_trouble = *trouble;
	scout->trouble_was_saved = true;
}

static void
rest(Scout *scout, TimestampTz since, int64 milliseconds)
{
	http_cancel(scout->node.rpc.http);
	http_cancel(scout->ahead.rpc.http);
	scout->step = scout->paused = STEP_IDLE;
	scout->next_poll = TimestampTzPlusMilliseconds(since, milliseconds);
}

static void
back_off(Scout *scout, Trouble trouble)
{
	const FollowSettings *settings = scout->follower->settings;

	back_off_after_failure(&scout->back_off, scout->node.rpc.retry_after);
	if (!settings->polls_by_pace)
		back_off_at_least(&scout->back_off, settings->poll_ms);
	set_trouble(scout, trouble);
	rest(scout, scout->back_off.until, 0);
}

/* The node may be failing us because loaders use up its quota. */
static void
put_headers_first(Scout *scout)
{
	TimestampTz next = Max(scout->next_poll, GetCurrentTimestamp());

	pool_put_headers_first(scout->endpoint,
						   scout->was_held_up &&
								   scout->back_off.failures <= HEADERS_FIRST_FAILURES
							   ? TimestampTzPlusMilliseconds(next, HEADERS_FIRST_MS)
							   : 0);
}

static void
back_off_from_node(Scout *scout, Trouble trouble)
{
	scout->was_held_up =
		trouble.kind == TROUBLE_FAILING && !step_is_about_history(scout->step);
	back_off(scout, trouble);
	put_headers_first(scout);
}

/* Under a rate limit, a poll that began again each time might never get to its end. */
static void
pause_step(Scout *scout)
{
	FollowStep step = scout->step;

	/* A request that got through shows that the last pause was long enough. */
	if (scout->node.rpc.answered > 0 || step != STEP_STATUS)
		scout->back_off.failures =
			Min(scout->back_off.failures, scout->node.rpc.resumes - 1);
	back_off_from_node(scout, trouble_of(TROUBLE_FAILING, scout->node.rpc.failure));
	if (scout->node.rpc.retry_after <= LONGEST_PAUSE_SECONDS)
		scout->paused = step;
}

static void
take_failure(Scout *scout)
{
	if (scout->step == STEP_STATUS)
		forget_status(scout);
	else if (scout->step >= STEP_HISTORY)
		note_history_failure(scout, answer_failure(scout));
	back_off_from_node(scout, trouble_of(TROUBLE_FAILING, answer_failure(scout)));
}

static void
begin_or_resume(Scout *scout)
{
	scout->poll_began = GetCurrentTimestamp();
	scout->step = scout->paused;
	if (scout->step == STEP_IDLE)
		ask_status(scout);
	else
		node_resume(&scout->node);
}

/* Those that waited for a quorum can go on. */
static void
wake_other_scouts(const Scout *mover)
{
	ListCell *cell;

	foreach (cell, mover->follower->scouts)
	{
		Scout *scout = lfirst(cell);

		if (scout != mover && scout->back_off.failures == 0 &&
			(scout->history != NIL ||
			 (scout->branch != NIL &&
			  scout->heard_height > ((Header *) llast(scout->branch))->height)))
			scout->next_poll = scout->next_look = 0;
	}
}

static int64
poll_interval(const Scout *scout)
{
	const Follower *follower = scout->follower;
	bool is_in_doubt =
		scout->denial.polls > 0 &&
		!TimestampDifferenceExceeds(scout->doubt_began, scout->poll_began, STEADY_MS);
	bool awaits_others =
		follower->tip_key == NULL &&
		!TimestampDifferenceExceeds(follower->loaded_at, scout->poll_began, STEADY_MS) &&
		list_length(follower->scouts) > 1;
	int64 usual = follower->settings->polls_by_pace ? pace_poll_ms(&scout->pace)
													: follower->settings->poll_ms;

	return Max(is_in_doubt || awaits_others ? Min(usual, DOUBTFUL_POLL_MS) : usual,
			   pool_shortest_poll_ms(scout->endpoint));
}

/* True if it recorded anything. */
static bool
take_answer(Scout *scout)
{
	Step step = {scout, scout->follower, scout->follower->settings};
	StepResult result = STEP_LEVEL;

	transaction_begin("following");
	step.chain = followed_chain(scout->follower);
	if (step.chain != NULL)
		result = follow_take_answer(&step);

	if (result == STEP_FAILED)
		back_off_from_node(scout, step.trouble);
	else if (result == STEP_LEVEL || step.made_progress ||
			 step_is_about_history(scout->step))
	{
		scout->back_off.failures = 0;
		set_trouble(scout, step.trouble);
	}
	if (step.made_progress)
		wake_other_scouts(scout);

	/* Poll again at once only for progress, or a stuck node would be flooded. */
	if (result == STEP_POLL_NOW && (step.made_progress || !scout->is_retry))
	{
		scout->is_retry = !step.made_progress;
		rest(scout, GetCurrentTimestamp(), 0);
	}
	else if (result == STEP_POLL_NOW || result == STEP_LEVEL)
	{
		scout->is_retry = false;
		rest(scout, scout->poll_began, poll_interval(scout));
	}
	if (scout->was_held_up && result != STEP_FAILED)
	{
		scout->was_held_up = result != STEP_LEVEL && !step_is_about_history(scout->step);
		put_headers_first(scout);
	}
	transaction_commit();
	return step.made_progress;
}

static bool
step(Scout *scout)
{
	bool made_progress = false;

	if (scout->step != STEP_IDLE)
	{
		RpcProgress progress = node_poll(&scout->node);

		if (progress == RPC_FAILED)
			take_failure(scout);
		else if (progress == RPC_THROTTLED)
			pause_step(scout);
		else if (progress == RPC_DONE)
			made_progress = take_answer(scout);
	}
	if (scout->step == STEP_IDLE && GetCurrentTimestamp() >= scout->next_poll)
		begin_or_resume(scout);
	save_trouble(scout);
	return made_progress;
}

static TimestampTz
next_poll_of(const Follower *follower, TimestampTz next)
{
	ListCell *cell;

	foreach (cell, follower->scouts)
		if (((Scout *) lfirst(cell))->step == STEP_IDLE)
			next = Min(next, ((Scout *) lfirst(cell))->next_poll);
	return next;
}

/*
 * Called outside a transaction. Returns when the next poll is due. "on_progress" hears of a
 * chain once its new headers are committed.
 */
TimestampTz
followers_work(void (*on_progress)(int64 chain_id))
{
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz next = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LONGEST_WAIT_MS);
	ListCell *outer;
	ListCell *inner;

	http_progress();
	foreach (outer, followers)
	{
		foreach (inner, ((Follower *) lfirst(outer))->scouts)
		{
			stepping = lfirst(inner);
			if (step(stepping))
				on_progress(stepping->follower->settings->chain_id);
			MemoryContextSwitchTo(caller);
		}
		next = next_poll_of(lfirst(outer), next);
	}
	stepping = NULL;
	return next;
}

/* After an error, once its transaction is rolled back. False if it was no follower's. */
bool
followers_abandon_step(const ErrorData *error)
{
	Scout *scout = stepping;

	stepping = NULL;
	if (scout == NULL)
		return false;
	back_off(scout, trouble_of(TROUBLE_FAILING,
							   psprintf("could not record headers: %s", error->message)));
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		scout->back_off.failures = 0;
	return true;
}
