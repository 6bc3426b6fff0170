/*
 * schedule.c
 *	  The worker's set of followed chains, and when each endpoint is asked.
 *
 * Each endpoint has its own poller, with its own requests and its own back-off, so one
 * that is slow delays no other.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"

#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/heartbeat.h"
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
#define HASTY_POLL_MS 100

static const char *const trouble_names[] = {
	[TROUBLE_FAILING] = "failing",			 [TROUBLE_BEHIND] = "behind",
	[TROUBLE_OTHER_BRANCH] = "other_branch", [TROUBLE_OTHER_NETWORK] = "other_network",
	[TROUBLE_UNSERVED] = "unserved",		 [TROUBLE_BROKEN_LINK] = "broken_link",
	[TROUBLE_HISTORY] = "history",
};

static List *followers = NIL;

/* Whose step is under way, and so to blame for an error. */
static Poller *stepping = NULL;

static Poller *
make_poller(Follower *follower, const Endpoint *endpoint)
{
	Poller *poller = palloc0(sizeof(Poller));
	const Protocol *protocol = protocol_by_name(follower->settings->protocol);
	RpcEndpoint *rpc = rpc_endpoint(endpoint, protocol->http, !protocol->refuses_batches);

	poller->follower = follower;
	poller->endpoint = endpoint;
	poller->heard_height = poller->held_height = poller->safe_height =
		poller->finalized_height = poller->denied_height = NO_HEIGHT;
	poller->judged_version = poller->held_version = NO_VERSION;
	node_open(&poller->node, protocol, rpc, follower->settings->check_parents);
	node_open(&poller->ahead, protocol, rpc, follower->settings->check_parents);
	return poller;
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
			follower->pollers =
				lappend(follower->pollers, make_poller(follower, lfirst(cell)));
		heartbeat_begin(chain_id, follower->settings->first_revision);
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
		MemoryContextDelete(follower->context);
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
set_trouble(Poller *poller, Trouble trouble)
{
	poller->trouble = trouble;
	poller->trouble_is_known = true;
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
save_trouble(Poller *poller)
{
	const Trouble *trouble =
		poller->trouble.kind != TROUBLE_NONE ? &poller->trouble : &poller->history_trouble;
	const char *text = trouble->kind != TROUBLE_NONE ? trouble->text : NULL;
	Chain *chain;

	if (!poller->trouble_is_known ||
		(poller->trouble_was_saved && same_trouble(trouble, &poller->saved_trouble)))
		return;
	transaction_begin("following");
	chain = followed_chain(poller->follower);
	if (chain != NULL)
		private_run("SELECT reorg_guard.note_endpoint($1, $2, $3, $4, $5)",
					SQL_ARGS(int64_arg(poller->follower->settings->revision),
							 int64_arg(poller->endpoint->id),
							 string_arg(trouble_names[trouble->kind]),
							 int64_arg(trouble->height), string_arg(text)),
					NULL, NULL);
	if (chain != NULL && text != NULL)
		ereport(LOG, (errmsg("following chain \"%s\" at endpoint \"%s\": %s", chain->name,
							 poller->endpoint->name, text)));
	transaction_commit();
	poller->saved_trouble = *trouble;
	poller->trouble_was_saved = true;
}

static void
rest(Poller *poller, TimestampTz since, int64 milliseconds)
{
	http_cancel(poller->node.rpc.http);
	http_cancel(poller->ahead.rpc.http);
	poller->step = poller->paused = STEP_IDLE;
	poller->next_poll = TimestampTzPlusMilliseconds(since, milliseconds);
}

static void
back_off(Poller *poller, Trouble trouble)
{
	const FollowSettings *settings = poller->follower->settings;

	back_off_after_failure(&poller->back_off, poller->node.rpc.retry_after);
	if (!settings->polls_by_pace)
		back_off_at_least(&poller->back_off, settings->poll_ms);
	set_trouble(poller, trouble);
	rest(poller, poller->back_off.until, 0);
}

/* The node may be failing us because loaders use up its quota. */
static void
put_headers_first(Poller *poller)
{
	TimestampTz next = Max(poller->next_poll, GetCurrentTimestamp());

	pool_put_headers_first(poller->endpoint,
						   poller->was_held_up &&
								   poller->back_off.failures <= HEADERS_FIRST_FAILURES
							   ? TimestampTzPlusMilliseconds(next, HEADERS_FIRST_MS)
							   : 0);
}

static void
back_off_from_node(Poller *poller, Trouble trouble)
{
	poller->was_held_up =
		trouble.kind == TROUBLE_FAILING && !step_is_about_history(poller->step);
	back_off(poller, trouble);
	put_headers_first(poller);
}

/* Under a rate limit, a poll that began again each time might never get to its end. */
static void
pause_step(Poller *poller)
{
	FollowStep step = poller->step;

	/* A request that got through shows that the last pause was long enough. */
	if (poller->node.rpc.answered > 0 || step != STEP_STATUS)
		poller->back_off.failures =
			Min(poller->back_off.failures, poller->node.rpc.resumes - 1);
	back_off_from_node(poller, trouble_of(TROUBLE_FAILING, poller->node.rpc.failure));
	if (poller->node.rpc.retry_after <= LONGEST_PAUSE_SECONDS)
		poller->paused = step;
}

static void
take_failure(Poller *poller)
{
	if (poller->step == STEP_STATUS)
		forget_status(poller);
	else if (poller->step >= STEP_HISTORY)
		note_history_failure(poller, answer_failure(poller));
	back_off_from_node(poller, trouble_of(TROUBLE_FAILING, answer_failure(poller)));
}

static void
begin_or_resume(Poller *poller)
{
	poller->poll_began = GetCurrentTimestamp();
	poller->step = poller->paused;
	if (poller->step == STEP_IDLE)
		ask_status(poller);
	else
		node_resume(&poller->node);
}

/* Those that waited for a quorum can go on. */
static void
wake_other_pollers(const Poller *mover)
{
	ListCell *cell;

	foreach (cell, mover->follower->pollers)
	{
		Poller *poller = lfirst(cell);

		if (poller != mover && poller->back_off.failures == 0 &&
			(poller->history != NIL ||
			 (poller->branch != NIL &&
			  poller->heard_height > ((Header *) llast(poller->branch))->height)))
			poller->next_poll = poller->next_look = 0;
	}
}

static int64
poll_interval(const Poller *poller)
{
	const Follower *follower = poller->follower;
	bool is_denying =
		poller->denial.polls > 0 &&
		!TimestampDifferenceExceeds(poller->denial_began, poller->poll_began, STEADY_MS);
	bool awaits_others =
		follower->tip_key == NULL &&
		!TimestampDifferenceExceeds(follower->loaded_at, poller->poll_began, STEADY_MS) &&
		list_length(follower->pollers) > 1;
	int64 usual = follower->settings->polls_by_pace ? pace_poll_ms(&poller->pace)
													: follower->settings->poll_ms;

	return Max(is_denying || awaits_others ? Min(usual, HASTY_POLL_MS) : usual,
			   pool_shortest_poll_ms(poller->endpoint));
}

/* True if it recorded anything. */
static bool
take_answer(Poller *poller)
{
	Step step = {poller, poller->follower, poller->follower->settings};
	StepResult result = STEP_LEVEL;

	transaction_begin("following");
	step.chain = followed_chain(poller->follower);
	if (step.chain != NULL)
		result = follow_take_answer(&step);

	if (result == STEP_FAILED)
		back_off_from_node(poller, step.trouble);
	else if (result == STEP_LEVEL || step.made_progress ||
			 step_is_about_history(poller->step))
	{
		poller->back_off.failures = 0;
		set_trouble(poller, step.trouble);
	}
	if (step.made_progress)
		wake_other_pollers(poller);

	/* Poll again at once only for progress, or a stuck node would be flooded. */
	if (result == STEP_POLL_NOW && (step.made_progress || !poller->is_retry))
	{
		poller->is_retry = !step.made_progress;
		rest(poller, GetCurrentTimestamp(), 0);
	}
	else if (result == STEP_POLL_NOW || result == STEP_LEVEL)
	{
		poller->is_retry = false;
		rest(poller, poller->poll_began, poll_interval(poller));
	}
	if (poller->was_held_up && result != STEP_FAILED)
	{
		poller->was_held_up = result != STEP_LEVEL && !step_is_about_history(poller->step);
		put_headers_first(poller);
	}
	transaction_commit();
	return step.made_progress;
}

static bool
step(Poller *poller)
{
	bool made_progress = false;

	if (poller->step != STEP_IDLE)
	{
		RpcProgress progress = node_poll(&poller->node);

		if (progress == RPC_FAILED)
			take_failure(poller);
		else if (progress == RPC_THROTTLED)
			pause_step(poller);
		else if (progress == RPC_DONE)
			made_progress = take_answer(poller);
	}
	if (poller->step == STEP_IDLE && GetCurrentTimestamp() >= poller->next_poll)
		begin_or_resume(poller);
	save_trouble(poller);
	return made_progress;
}

static TimestampTz
next_poll_of(const Follower *follower, TimestampTz next)
{
	ListCell *cell;

	foreach (cell, follower->pollers)
		if (((Poller *) lfirst(cell))->step == STEP_IDLE)
			next = Min(next, ((Poller *) lfirst(cell))->next_poll);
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
		foreach (inner, ((Follower *) lfirst(outer))->pollers)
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
	Poller *poller = stepping;

	stepping = NULL;
	if (poller == NULL)
		return false;
	poller->follower->has_rolled_back = true;
	back_off(poller, trouble_of(TROUBLE_FAILING,
								psprintf("could not record headers: %s", error->message)));
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		poller->back_off.failures = 0;
	return true;
}
