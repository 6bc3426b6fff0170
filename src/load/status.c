/*
 * status.c
 *	  Why a job does not get on, as health and reorg_event_tables tell it.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/query.h"
#include "base/transaction.h"
#include "catalog/guard.h"
#include "load/status.h"

/* On a quick chain, a loader that keeps up is always a few blocks behind. */
#define LEVEL_WITHIN 8

/* Ground is lost if it is lost in each of this many parts of the chain's patience. */
#define PERIODS 2

static const char *const cause_names[] = {
	[CAUSE_NODE] = "node",
	[CAUSE_DISPROVED] = "disproved",
	[CAUSE_CONFLICT] = "conflict",
	[CAUSE_NO_STATE] = "no_state",
	[CAUSE_ERROR] = "error",
	[CAUSE_OUT_OF_ORDER] = "out_of_order",
	[CAUSE_SLOW_WRITE] = "slow_write",
	[CAUSE_LOSING_GROUND] = "losing_ground",
};

/* It has no culprit until the caller names one. */
void
status_set(Status *status, Cause cause, const char *text, int64 grace_ms)
{
	size_t length = text ? pg_mbcliplen(text, (int) strlen(text), STATUS_BYTES) : 0;

	if (status->cause == cause &&
		(text == NULL ||
		 (strlen(status->text) == length && strncmp(status->text, text, length) == 0)))
		return;
	if (status->text != NULL)
		pfree(status->text);
	*status = (Status){cause, NULL, {NO_GUARD}, grace_ms, status->height, true};
	if (text != NULL)
		status->text =
			memcpy(MemoryContextAllocZero(TopMemoryContext, length + 1), text, length);
}

void
status_clear(Status *status)
{
	status_set(status, CAUSE_NONE, NULL, 0);
}

/* Called outside a transaction. Only a change is written and logged. */
void
status_save(Status *status, int64 loader_id, const char *loader, int64 reload_id)
{
	const char *trigger = status->culprit.trigger;

	if (!status->is_unsaved)
		return;
	transaction_begin("loading events");
	private_run(
		"SELECT reorg_guard.note_load_status($1, $2, $3, $4, nullif($5, -1), $6, $7)",
		SQL_ARGS(int64_arg(loader_id), int64_arg(reload_id),
				 string_arg(cause_names[status->cause]), string_arg(status->text),
				 int64_arg(status->culprit.guard_id),
				 string_arg(trigger[0] != '\0' ? trigger : NULL),
				 int64_arg(status->grace_ms)),
		NULL, NULL);
	transaction_commit();
	status->is_unsaved = false;
	if (status->text != NULL)
		ereport(LOG,
				(errmsg("loading events for loader \"%s\": %s", loader, status->text)));
}

/* Any other cause says more, and so stays. */
void
status_note_distance(Status *status, Ground *ground, int64 behind, int64 patience_ms)
{
	TimestampTz now = GetCurrentTimestamp();

	if (ground->since == 0 || behind <= LEVEL_WITHIN)
		*ground = (Ground){now, PG_INT64_MAX, behind};
	else
		ground->least_behind = Min(ground->least_behind, behind);
	if (now >= TimestampTzPlusMilliseconds(ground->since, Max(patience_ms / PERIODS, 1)))
	{
		/* It may be within one long batch, so only a gain ends a run of losses. */
		int losses = ground->least_behind < ground->least_before
						 ? 0
						 : ground->losses + (behind > ground->least_before);

		*ground = (Ground){now, PG_INT64_MAX, ground->least_behind, Min(losses, PERIODS)};
	}

	if (ground->losses < PERIODS && status->cause == CAUSE_LOSING_GROUND)
		status_clear(status);
	else if (ground->losses == PERIODS && status->cause <= CAUSE_UNKNOWN)
		status_set(status, CAUSE_LOSING_GROUND,
				   "it loads blocks more slowly than the chain makes them", 0);
}
