/*
 * sweep.c
 *	  Remove the rows that lineage disproves now.
 *
 * That is whatever a reorg left: deferred and failed deletes, and rows that were
 * committed after it. It is also rows of blocks that were never canonical, once
 * those are too deep to win. The caller holds the chain's lock, so that no
 * branch returns between judging a row and deleting it.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/attempt.h"
#include "base/identity.h"
#include "base/patience.h"
#include "base/query.h"
#include "catalog/guard_relation.h"
#include "catalog/suspect.h"
#include "catalog/triggers.h"
#include "retract/apply.h"
#include "retract/dependents.h"
#include "retract/hold.h"
#include "retract/marks.h"
#include "retract/order.h"
#include "retract/sweep.h"

/* What one background step takes on, to keep the chain's lock short. */
#define HEADERS_PER_STEP 1000
#define OLD_HEIGHTS_PER_PASS 64

/* Past this many heights, one range over them all is cheaper than their list. */
#define LONGEST_HEIGHT_LIST 100000

typedef struct Sweep
{
	Chain *chain;
	List *guards;	  /* children before parents */
	bool thorough;	  /* called by a user: do everything now */
	bool first;		  /* the first step of a pass */
	int64 deep;		  /* the highest height at which any disproved row goes */
	Int64List rivals; /* every contested height, in a first step */
	bool more;		  /* another step is needed */
} Sweep;

typedef struct Job
{
	Sweep *sweep;
	Guard *guard;
	Heights unproven; /* wrong rows can be only here, or in a suspect range */
	bool is_compared; /* no heights without a header wait to be read for two hashes */
	int64 verified;	  /* when it succeeds */
} Job;

/* Look again at whether the table's hashes mean what lineage's do, around these heights. */
static void
weigh_doubt(List *guards, const Guard *guard, Int64List heights)
{
	ListCell *cell;

	private_run("SELECT reorg_guard.weigh_doubt($1, $2)",
				SQL_ARGS(int64_arg(guard->id), int64s_arg(heights)), NULL, NULL);
	foreach (cell, guards)
	{
		Guard *other = lfirst(cell);

		other->is_doubted = guard_read(other->id, LATEST)->is_doubted;
	}
}

/* NULL, with nothing deleted, if the table is in doubt. */
static Selection *
sweep_heights(List *guards, Guard *guard, Heights heights)
{
	Selection *found =
		find_rows(guard, heights, (Occasion){OCCASION_SWEEP, NULL, NO_HEIGHT});

	if (found->highest_loser != NO_HEIGHT)
	{
		if (!guard->is_doubted)
			weigh_doubt(guards, guard, found->found);
		if (guard->is_doubted)
			return NULL;
	}
	retract_found(guards, found);
	return found;
}

/* Sweep suspect ranges, which ascend by their first height, from a height up. */
static void
sweep_suspects(List *guards, Guard *guard, List *suspects, int64 from)
{
	Int64List listed = {0};
	List *swept_whole = NIL;
	int64 highest = from - 1;
	Selection *swept;
	ListCell *cell;

	if (suspects == NIL)
		return;
	foreach (cell, suspects)
	{
		const Suspect *suspect = lfirst(cell);

		for (int64 height = Max(suspect->from_height, highest + 1);
			 height <= suspect->to_height && listed.count < LONGEST_HEIGHT_LIST; height++)
			int64s_append(&listed, height);
		highest = Max(highest, suspect->to_height);
		if (suspect->from_height >= from)
			swept_whole = lappend(swept_whole, lfirst(cell));
	}
	swept = sweep_heights(guards, guard,
						  listed.count < LONGEST_HEIGHT_LIST
							  ? height_list(listed)
							  : height_range(listed.items[0], highest));
	if (swept != NULL)
		narrow_marks(swept_whole, swept);
}

/* And a few that were: reading only the index is worth a wasted look. */
static Int64List
contested_heights(const Chain *chain)
{
	Int64List heights = {0};
	StoreScan scan;
	int64 height;

	lineage_scan(&scan, chain, HEADER_RIVAL, 0, MAX_HEIGHT);
	while (scan_next_entry(&scan, 2, &height))
		int64s_append_new(&heights, height);
	scan_end(&scan);
	return heights;
}

/* A background pass takes the recent ones, and a slice of the old ones at random. */
static Int64List
rivals_to_visit(const Job *job)
{
	Int64List all = job->sweep->rivals;
	Int64List chosen = {0};
	int slices = (all.count + OLD_HEIGHTS_PER_PASS - 1) / OLD_HEIGHTS_PER_PASS;
	int slice;

	if (job->sweep->thorough || slices <= 1)
		return all;
	slice = (int) (GetCurrentTimestamp() % slices);
	for (int i = 0; i < all.count; i++)
		if (i / OLD_HEIGHTS_PER_PASS == slice || all.items[i] > job->sweep->deep)
			int64s_append(&chosen, all.items[i]);
	return chosen;
}

/* The next heights to verify. Below the oldest header there is nothing to disprove. */
static Heights
next_window(const Job *job, bool limited)
{
	Heights window = height_range(job->guard->verified_height + 1, job->sweep->deep);
	StoreScan scan;
	int count = 0;

	lineage_scan(&scan, job->sweep->chain, HEADER_CANONICAL, window.from, MAX_HEIGHT);
	while (scan_next(&scan, ForwardScanDirection))
	{
		int64 height = scanned_height(&scan);
		int64 parent = scanned_parent_height(&scan);

		if (count++ == 0)
			window.from = Max(window.from, parent == NO_HEIGHT ? height : parent + 1);
		if (!limited || height >= window.to)
			break;
		if (count == HEADERS_PER_STEP)
			window.to = height;
	}
	scan_end(&scan);
	return window;
}

/* A wrong row stays until it is deep, so a backfilled height that is not is unverified. */
static void
unverify_shallow(const Job *job, List *suspects)
{
	ListCell *cell;

	foreach (cell, suspects)
	{
		const Suspect *suspect = lfirst(cell);

		if (suspect->unswept && suspect->to_height > job->sweep->deep)
			guards_unverify(list_make1(job->guard),
							Max(suspect->from_height - 1, job->sweep->deep));
	}
}

static int
compare_first_heights(const ListCell *a, const ListCell *b)
{
	int64 left = ((Suspect *) lfirst(a))->from_height;
	int64 right = ((Suspect *) lfirst(b))->from_height;

	return (left > right) - (left < right);
}

static List *
suspects_to_visit(const Job *job, bool limited)
{
	List *suspects;

	if (job->sweep->thorough)
		return suspects_between(job->guard, LATEST, 0, MAX_HEIGHT);
	suspects =
		list_concat(suspects_owed(job->guard),
					suspects_unswept(job->guard, limited ? HEADERS_PER_STEP : MAX_HEIGHT));
	list_sort(suspects, compare_first_heights);
	return suspects;
}

static void
keep_coverage(TupleTableSlot *row, void *arg)
{
	Job *job = arg;

	job->is_compared = DatumGetBool(row->tts_values[2]);
	job->unproven = row->tts_isnull[0] ? height_range(0, NO_HEIGHT)
									   : height_range(DatumGetInt64(row->tts_values[0]),
													  DatumGetInt64(row->tts_values[1]));
}

/* All that is not verified is unproven, if writes are unseen or the sweep is thorough. */
static void
read_coverage(Job *job)
{
	const Guard *guard = job->guard;

	private_run("SELECT min(from_height) FILTER (WHERE state = 'unproven'),"
				" max(to_height) FILTER (WHERE state = 'unproven'), every(state = "
				"'unproven') IS NOT FALSE"
				" FROM reorg_guard.coverage WHERE guard_id = $1 AND state IN ('unproven', "
				"'uncompared')",
				SQL_ARGS(int64_arg(guard->id)), keep_coverage, job);
	if (job->sweep->thorough || !guard_sees_writes(guard))
		job->unproven = height_range(0, MAX_HEIGHT);
	job->unproven.from = Max(job->unproven.from, guard->verified_height + 1);
}

/* Then its rows need not be read. */
static bool
has_nothing_to_sweep(const Job *job)
{
	const Guard *guard = job->guard;

	return job->unproven.from > job->unproven.to && !guard->is_doubted &&
		   guard->last_error == NULL && suspects_owed(guard) == NIL &&
		   suspects_unswept(guard, 1) == NIL && job->is_compared;
}

static void
sweep_table(void *arg)
{
	Job *job = arg;
	Guard *guard = job->guard;
	bool in_steps = !job->sweep->thorough && guard_is_cheap_to_probe(guard);
	List *guards = job->sweep->guards;
	List *suspects = suspects_to_visit(job, in_steps);
	bool owed = suspects != NIL || guard->last_error != NULL;
	Heights window;

	/* Without an index every look is a full scan, so look only when there is reason. */
	if (!job->sweep->thorough && !in_steps && !owed &&
		job->sweep->deep - guard->verified_height < SWEEP_DEPTH)
		return;

	if (job->sweep->first && guard->hash_column != NULL && guard->via_id == NO_GUARD)
		weigh_doubt(guards, guard, (Int64List){0});

	unverify_shallow(job, suspects);
	read_coverage(job);
	if (job->unproven.from > job->sweep->deep)
		window = height_range(job->sweep->deep + 1, job->sweep->deep);
	else
		window = next_window(job, in_steps);
	private_run(
		"SELECT reorg_guard.note_uncompared(g, multirange(reorg_guard.span($2, $3)))"
		" FROM reorg_guard.guard g WHERE id = $1",
		SQL_ARGS(int64_arg(guard->id), int64_arg(job->unproven.from),
				 int64_arg(window.to < job->sweep->deep ? window.to : job->unproven.to)),
		NULL, NULL);
	sweep_suspects(guards, guard, suspects, 0);
	if (job->sweep->first && guard->chain->retraction != RETRACT_OFF)
		sweep_heights(guards, guard, height_list(rivals_to_visit(job)));
	if (guard->is_doubted || sweep_heights(guards, guard, window) == NULL)
	{
		/* Such rows may have been written behind the sweep, too. */
		guards_unverify(list_make1(guard), NO_HEIGHT);
		job->verified = NO_HEIGHT;
		return;
	}

	job->verified = Max(guard->verified_height, window.to);
	private_run(
		"SELECT reorg_guard.narrow_unproven($1, $2, $3, $4)",
		SQL_ARGS(int64_arg(guard->id), int64_arg(guard->chain_id), int64_arg(job->verified),
				 bool_arg((in_steps || job->sweep->thorough) && guard_sees_writes(guard))),
		NULL, NULL);
	job->sweep->more |=
		private_int64("SELECT reorg_guard.compare_hashes($1, $2)",
					  SQL_ARGS(int64_arg(guard->id),
							   (SqlArg){INT8OID, Int64GetDatum(HEADERS_PER_STEP),
										!in_steps})) != NO_HEIGHT;
	job->sweep->more |=
		job->verified < job->sweep->deep || suspects_unswept(guard, 1) != NIL;
}

static void
sweep_guard(Sweep *sweep, Guard *guard)
{
	Job job = {sweep, guard, .verified = guard->verified_height};
	char *old_error = guard->last_error;
	int64 old_span = guard->suspect_span;
	bool is_clean;
	ErrorData *error = NULL;

	read_coverage(&job);
	is_clean = has_nothing_to_sweep(&job);
	if (is_clean && job.verified >= sweep->deep)
		return;

	/* One that a migration has locked is left to a later pass. */
	if (!sweep->thorough && !guard_try_lock(guard))
		return;
	if (is_clean)
		job.verified = sweep->deep;
	else
		error = attempt(sweep_table, &job);

	if (error != NULL)
	{
		guard->suspect_span = old_span;
		note_failure(guard, error);
		if (old_error == NULL || strcmp(old_error, guard->last_error) != 0)
			guard_save(guard);
		return;
	}
	if (job.verified == guard->verified_height && old_error == NULL)
		return;

	guard->verified_height = job.verified;
	guard->released_height = chain_released(sweep->chain, tip_height(sweep->chain));
	guard->last_error = NULL;
	guard_save(guard);
}

static bool
sweep_chain(Chain *chain, bool thorough, bool first)
{
	Sweep sweep = {.chain = chain, .thorough = thorough, .first = first};
	ListCell *cell;

	Assert(chain->held != NULL);
	prevent_reentry();
	private_run("SELECT reorg_guard.fold_writes($1, before_sweep => true)",
				SQL_ARGS(int64_arg(chain->id)), NULL, NULL);
	if (first)
		release_what_is_free(chain);

	/* A branch that grows far below the tip may yet win, however deep its rows are. */
	if (private_int64(
			"SELECT count((reorg_guard.low_rival(c)).key) FROM reorg_guard.chain c"
			" WHERE id = $1 AND low_key IS NOT NULL",
			SQL_ARGS(int64_arg(chain->id))) > 0)
		return false;
	sweep.guards = guards_in_delete_order(chain);
	sweep.deep = sweep_horizon(tip_height(chain));
	if (first && sweep.guards != NIL)
		sweep.rivals = contested_heights(chain);

	foreach (cell, sweep.guards)
	{
		Guard *guard = lfirst(cell);

		/* A table that failed gets one try in each pass. */
		if (guard->kind == GUARD_STATE || guard->held_from != NOT_HELD ||
			(!first && guard->last_error != NULL))
			continue;
		sweep_guard(&sweep, guard);
	}
	return sweep.more;
}

/* Do a bounded part of a background pass. True if there is more. */
bool
sweep_step(Chain *chain, bool first)
{
	return sweep_chain(chain, false, first);
}

static List *
owed_from(const Guard *guard, int64 from)
{
	List *suspects = suspects_owed(guard);
	ListCell *cell;

	foreach (cell, suspects)
		if (((Suspect *) lfirst(cell))->to_height < from)
			suspects = foreach_delete_current(suspects, cell);
	return suspects;
}

/* Do the deletes that reorgs left from this height up. A failure is the caller's. */
void
sweep_owed(Chain *chain, int64 from)
{
	List *guards = guard_list(chain);
	bool any = false;
	int guc_level;
	ListCell *cell;

	foreach (cell, guards)
		any |= owed_from(lfirst(cell), from) != NIL;
	if (!any || chain->retraction == RETRACT_OFF)
		return;

	guards = guards_in_delete_order(chain);
	guc_level = NewGUCNestLevel();
	if (is_impatient())
		wait_for_no_table();
	foreach (cell, guards)
		sweep_suspects(guards, lfirst(cell), owed_from(lfirst(cell), from), from);
	AtEOXact_GUC(false, guc_level);
}

SQL_FUNCTION(reorg_guard_sweep);

/* reorg_guard.sweep(chain, from_height) */
Datum
reorg_guard_sweep(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	if (!PG_ARGISNULL(1))
		guards_unverify(guard_list(chain), height_arg(fcinfo, 1, "from_height") - 1);
	sweep_chain(chain, true, true);
	PG_RETURN_VOID();
}
