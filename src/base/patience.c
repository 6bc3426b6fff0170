/*
 * patience.c
 *	  How long a statement on a user's table may keep us waiting.
 *
 * lock_timeout knows nothing of a shard that does not answer, or of a trigger that does not
 * return. So a timer looks at the statement now and then, and cancels it if it was stuck in
 * one of those at each of the last few looks. It then fails as it would for a lock, and the
 * table gets a rest in which statements on it fail at once.
 *
 * A shard shows no progress until it answers. So for work that must get done, each such
 * failure doubles the time that the next try is given.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/patience.h"
#include "base/query.h"

#define DEFAULT_TIMEOUT_MS 1000
#define LONGEST_TIMEOUT_MS (30 * 60 * 1000)
#define LOOKS 4

/* Triggers that go on reading pages may be those of many rows, and get this much longer. */
#define BUSY_TRIGGER_FACTOR 60

/* A table that keeps failing costs a worker about a sixth of its time. */
#define REST_PER_WAIT 5

/* Growing patience doubles this often, and starts afresh after an hour without need. */
#define MOST_DOUBLINGS 4
#define FORGIVEN_AFTER_MS (60 * 60 * 1000)

typedef struct Stall
{
	Oid relid;
	TimestampTz at;
	TimestampTz statement; /* when the user's statement began */
	int waited_ms;
	int doublings;
	bool fails_looks; /* it is not merely slow at long work */
} Stall;

int table_timeout = DEFAULT_TIMEOUT_MS;

static int patience = PATIENCE_UNLIMITED;
static HTAB *stalls = NULL;

/* Shared with the timer's signal handler. */
static TimeoutId timer = MAX_TIMEOUTS;
static volatile sig_atomic_t is_timing = false;
static volatile sig_atomic_t look_every_ms;
static volatile sig_atomic_t own_trigger_depth;
static volatile sig_atomic_t looks_stuck;
static volatile sig_atomic_t looks_in_trigger;
static volatile sig_atomic_t pages_at_last_look;

void
patience_init(void)
{
	static const struct config_enum_entry levels[] = {{"unlimited", PATIENCE_UNLIMITED},
													  {"growing", PATIENCE_GROWING},
													  {"fixed", PATIENCE_FIXED},
													  {NULL}};

	DefineCustomEnumVariable("reorg_guard.patience", "For reorg_guard's own use.", NULL,
							 &patience, PATIENCE_UNLIMITED, levels, PGC_USERSET,
							 GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
							 NULL, NULL, NULL);
	DefineCustomIntVariable("reorg_guard.table_timeout",
							"How long upkeep and health wait for a shard or a trigger.",
							NULL, &table_timeout, DEFAULT_TIMEOUT_MS, LOOKS,
							LONGEST_TIMEOUT_MS, PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);
}

bool
is_impatient(void)
{
	return patience != PATIENCE_UNLIMITED;
}

/* Not for our own disk. */
static bool
is_waiting(void)
{
	uint32 class = *(volatile uint32 *) &MyProc->wait_event_info & 0xFF000000;

	return class == PG_WAIT_EXTENSION || class == PG_WAIT_CLIENT || class == PG_WAIT_IPC;
}

static bool
has_run_out(void)
{
	return looks_stuck >= LOOKS || looks_in_trigger >= LOOKS * BUSY_TRIGGER_FACTOR;
}

static void
look_at_statement(void)
{
	bool in_trigger = trigger_depth() > own_trigger_depth;
	int pages = (int) (pgBufferUsage.shared_blks_hit + pgBufferUsage.shared_blks_read);

	if (!is_timing)
		return;
	looks_stuck =
		(in_trigger || is_waiting()) && (looks_stuck == 0 || pages == pages_at_last_look)
			? looks_stuck + 1
			: 0;
	looks_in_trigger = in_trigger ? looks_in_trigger + 1 : 0;
	pages_at_last_look = pages;
	if (has_run_out())
		InterruptPending = QueryCancelPending = true;
	else
		enable_timeout_after(timer, look_every_ms);
}

static void
start_timing(int limit_ms)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, look_at_statement);
	look_every_ms = limit_ms / LOOKS;
	own_trigger_depth = trigger_depth();
	looks_stuck = looks_in_trigger = 0;
	is_timing = true;
	enable_timeout_after(timer, look_every_ms);
}

static void
stop_timing(void)
{
	is_timing = false;
	disable_timeout(timer, false);
}

static Stall *
find_stall(Oid relid)
{
	Stall *stall = stalls ? hash_search(stalls, &relid, HASH_FIND, NULL) : NULL;

	if (stall == NULL ||
		!TimestampDifferenceExceeds(stall->at, GetCurrentTimestamp(), FORGIVEN_AFTER_MS))
		return stall;
	hash_search(stalls, &relid, HASH_REMOVE, NULL);
	return NULL;
}

static void
note_stall(Oid relid, int waited_ms)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Stall)};
	const Stall *before = find_stall(relid);
	int doublings = (before ? before->doublings : 0) +
					(patience == PATIENCE_GROWING && looks_in_trigger == 0);

	if (stalls == NULL)
		stalls = hash_create("reorg_guard stalls", 16, &control, HASH_ELEM | HASH_BLOBS);
	*(Stall *) hash_search(stalls, &relid, HASH_ENTER, NULL) = (Stall){
		relid,	   GetCurrentTimestamp(),		   GetCurrentStatementStartTimestamp(),
		waited_ms, Min(doublings, MOST_DOUBLINGS), patience == PATIENCE_FIXED};
}

/*
 * A user's next statement tries again. In a worker, a look comes first, since it is made
 * without the chain's lock and has no growing patience to spend.
 */
static bool
is_left_alone(const Stall *stall)
{
	if (MyBackendType != B_BG_WORKER)
		return stall->statement == GetCurrentStatementStartTimestamp();
	if (stall->fails_looks != (patience == PATIENCE_FIXED))
		return stall->fails_looks;
	return GetCurrentTimestamp() <
		   TimestampTzPlusMilliseconds(stall->at, (int64) stall->waited_ms * REST_PER_WAIT);
}

static void
give_up(const char *table)
{
	ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("a shard or a trigger of %s does not answer", table),
					errhint("If it is only slow, raise reorg_guard.table_timeout.")));
}

/* Run a statement on this table. One that it runs in turn is part of it. */
void
run_within_patience(Oid relid, void (*statement)(void *arg), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	const char *table;
	Stall *stall;
	int limit_ms = table_timeout;

	if (!OidIsValid(relid) || !is_impatient() || is_timing)
	{
		statement(arg);
		return;
	}
	table = qualified_name(relid);
	stall = find_stall(relid);
	if (stall != NULL && is_left_alone(stall))
		give_up(table);
	if (stall != NULL && patience == PATIENCE_GROWING)
		limit_ms <<= stall->doublings;

	start_timing(limit_ms);
	PG_TRY();
	{
		statement(arg);
		stop_timing();
		CHECK_FOR_INTERRUPTS();
	}
	PG_CATCH();
	{
		stop_timing();
		if (!has_run_out())
			PG_RE_THROW();
		QueryCancelPending = false;
		MemoryContextSwitchTo(context);
		FlushErrorState();
		note_stall(relid, look_every_ms * Max(looks_stuck, looks_in_trigger));
		give_up(table);
	}
	PG_END_TRY();
	if ((stall = find_stall(relid)) != NULL)
		stall->fails_looks = false;
}
