/*
 * standard.c
 *	  Record which of a table's blocks are proved, and have the rest proved later.
 *
 * What a loader records holds for all higher blocks too, so nothing is written until that
 * changes. See schema/events/proof.sql.
 */
#include "postgres.h"

#include "fetch/checks.h"
#include "load/jobs.h"
#include "load/method.h"
#include "load/standard.h"

#define PLAN_INTERVAL_MS 2000

static const char *const standard_names[] = {
	[STANDARD_PROVED] = "proved",
	[STANDARD_CHECKED] = "checked",
	[STANDARD_OWED] = "owed",
};

static int64
end_of_run(const Fetch *fetch, int64 from)
{
	int64 to = fetch->method.proves ? from : fetch->to;

	while (to < fetch->to && standard_at(fetch, to + 1) == standard_at(fetch, from))
		to++;
	return to;
}

/* Whether its rows rest on the word of its source alone. */
static bool
is_hearsay(const Fetch *fetch, Standard standard)
{
	return standard != STANDARD_PROVED && fetch->opinions == NIL &&
		   (fetch->method.is_recent || source_is_trusted(fetch->source));
}

bool
standard_is_news(const Job *job, const Fetch *fetch)
{
	return standard_at(fetch, fetch->from) != job->standard ||
		   end_of_run(fetch, fetch->from) < fetch->to ||
		   (is_hearsay(fetch, job->standard) &&
			!(job->served_by & 1U << fetch->source->place));
}

/* Called in a transaction. For a loader, before the blocks are written. */
void
standard_note(Job *job, const Fetch *fetch, int64 from)
{
	Int64List guards = {0};
	Standard standard = STANDARD_UNKNOWN;
	bool was_hearsay = false;
	ListCell *cell;

	job->standard = STANDARD_UNKNOWN;
	foreach (cell, job->tables)
		int64s_append(&guards, ((EventTable *) lfirst(cell))->listing.table.guard_id);
	for (int64 to; from <= fetch->to; from = to + 1)
	{
		to = end_of_run(fetch, from);
		standard = standard_at(fetch, from);
		was_hearsay |= is_hearsay(fetch, standard);

		/* It has proved only the rows that it added. */
		if (job->purpose == RELOAD_HISTORY && standard == STANDARD_PROVED)
			continue;
		private_run(
			"SELECT reorg_guard.note_standard($1, $2, $3, $4, $5, $6)",
			SQL_ARGS(int64s_arg(guards), int64_arg(from),
					 int64_arg(job->reload_id == NO_RELOAD ? MAX_HEIGHT : to),
					 string_arg(standard_names[standard]),
					 int64_arg(job->reload_id == NO_RELOAD ||
							   (fetch->method.proves && job->purpose != RELOAD_HISTORY)),
					 string_arg(is_hearsay(fetch, standard)
									? fetch->source->node->endpoint->name
									: NULL)),
			NULL, NULL);
	}
	job->standard = standard;
	job->served_by |= (uint32) was_hearsay << fetch->source->place;
}

/* Called in a transaction. */
void
standard_plan_proofs(Loading *loading)
{
	Proof proof = loading->settings->proof;
	int64 newest;

	if (!has_passed(loading->proofs_planned_at, PLAN_INTERVAL_MS) || !can_prove(loading) ||
		(proof != PROOF_ALL && !rules_are_known(&loading->rules)))
		return;
	loading->proofs_planned_at = GetCurrentTimestamp();
	newest = private_int64("SELECT reorg_guard.plan_proofs($1)",
						   SQL_ARGS(int64_arg(loading->chain_id)));
	if (newest > loading->newest_proof)
		jobs_may_be_outdated();
	loading->newest_proof = Max(loading->newest_proof, newest);
}
