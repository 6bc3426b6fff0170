/*
 * report.c
 *	  Turn what a statement has written into records, or refuse it.
 *
 * Rows are judged by lineage as it is now, and without the chain's lock. If a reorg
 * changes a verdict meanwhile, the record still holds: a right row that went is a hole in
 * any case, and a wrong one is kept with its hash. schema/whole/removals.sql says what each
 * removal means.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/loader.h"
#include "catalog/loader_lock.h"
#include "catalog/triggers.h"
#include "catalog/write.h"
#include "verdict/survey.h"
#include "watch/claims.h"
#include "watch/report.h"
#include "watch/via.h"

/* Places are reported this many at a time, which bounds the memory for any statement. */
#define PLACES_PER_RECORD 16384

typedef struct Report
{
	Writes *writes;
	Guard *guard;
	Judge *judge;		 /* NULL until it is needed, which for a loader is never */
	int64 retired_below; /* NO_HEIGHT until a right row is found deleted */
} Report;

/* Some places of one effect, by what is to be done about them. */
typedef struct Portion
{
	Effect effect;
	Int64List all;
	Int64List right;
	Int64List unclaimed;

	Int64List wrong;
	ArrayBuildState *wrong_keys;
	Int64List unlisted;
} Portion;

static const Verdict *
verdict_on(Report *report, Place place)
{
	if (report->judge == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(report->writes->context);

		report->judge =
			judge_create(guard_load_chain(report->guard, GetActiveSnapshot()),
						 report->guard, (Occasion){OCCASION_SWEEP, NULL, MAX_HEIGHT});
		MemoryContextSwitchTo(caller);
	}
	return judge_row(report->judge, place.height, place.hash);
}

/* In a gap, a row with no hash may be the replacement. */
static bool
is_wrong(const Verdict *verdict)
{
	return verdict_is_disproved(verdict) ||
		   (verdict->evidence.standing == STANDING_IN_GAP && verdict->evidence.has_hash);
}

static void
sort_removed(Report *report, Portion *portion, Place place)
{
	const Verdict *verdict = verdict_on(report, place);

	if (!is_wrong(verdict))
	{
		int64s_append_new(&portion->right, place.height);
		return;
	}
	if (verdict->fate.refill != REFILL_NONE)
		int64s_append_new(&portion->unlisted, place.height);
	if (verdict->key != NULL)
	{
		int64s_append(&portion->wrong, place.height);
		portion->wrong_keys =
			accumArrayResult(portion->wrong_keys, PointerGetDatum(verdict->key), false,
							 BYTEAOID, CurrentMemoryContext);
	}
}

/* A table of blocks also keeps those that have lost, or are waiting. */
static void
sort_unclaimed(Report *report, Portion *portion, Place place)
{
	const Guard *guard = report->guard;
	bool is_header = guard->kind == GUARD_HEADERS;

	if (is_wrong(verdict_on(report, place)))
	{
		if (!is_header)
			refuse_unclaimed(guard->id, place.height);
	}
	else if (is_header &&
			 place.height >= loader_by_id(guard->chain, guard->loader_id)->position)
	{
		if (verdict_on(report, place)->evidence.standing == STANDING_CANONICAL)
			require_claim_by_commit(guard, place.height);
	}
	else
		int64s_append_new(&portion->unclaimed, place.height);
}

static bool
has_left_holes(const Guard *guard)
{
	const Removed *removed = removed_from(guard->id);

	return removed != NULL && removed->left_holes;
}

static void
sort_place(Report *report, Portion *portion, Place place)
{
	const Guard *guard = report->guard;
	Effect effect = portion->effect;

	Assert(portion->all.count == 0 ||
		   portion->all.items[portion->all.count - 1] <= place.height);
	int64s_append_new(&portion->all, place.height);
	if (effect == ROWS_HASHED && is_wrong(verdict_on(report, place)))
		places_add(&report->writes->places[ROWS_MOVED], (Place){place.height});
	else if (effect >= ROWS_DELETED && effect <= ROWS_LEFT)
		sort_removed(report, portion, place);
	if (effect < ROWS_ARRIVED)
		return;

	if (effect != ROWS_ATTACHED && guard->loader_id != NO_LOADER &&
		!is_claimed(guard->loader_id, place.height))
		sort_unclaimed(report, portion, place);
	if (has_left_holes(guard) && !is_wrong(verdict_on(report, place)))
		int64s_append_new(&portion->right, place.height);
}

static void
note_if_right(const RowGroup *group, void *heights)
{
	if (!verdict_is_disproved(group->verdict))
		int64s_append_new(heights, group->height);
}

/*
 * The heights with a right row that the command did not itself insert. NULL if any will do.
 */
static SqlArg
heights_with_older_rows(const Report *report, Int64List among)
{
	Heights heights = height_list(among);
	Int64List found = {0};

	if (report->writes->takes_all)
		return int64s_arg(found);
	if (!report->writes->has_inserts || report->guard->via_id != NO_GUARD ||
		!guard_sees_writes(report->guard))
		return pointer_arg(INT8ARRAYOID, NULL);
	heights.not_by = &report->writes->command;
	survey(report->guard, heights, JUST_READING, note_if_right, &found);
	return int64s_arg(found);
}

static void
record_removal(Report *report, const Portion *portion)
{
	SqlArg guard = int64_arg(report->guard->id);
	bool deleted = portion->effect == ROWS_DELETED;

	Assert(removed_from(report->guard->id) != NULL);
	removed_from(report->guard->id)->left_holes = true;
	if (portion->right.count > 0 && deleted && report->retired_below == NO_HEIGHT)
		report->retired_below =
			private_int64("SELECT reorg_guard.retention_bound($1, $2)",
						  SQL_ARGS(guard, int64_arg(portion->right.items[0])));
	if (portion->right.count > 0 && deleted)
		private_run("SELECT reorg_guard.note_removal($1, $2, $3, $4, $5)",
					SQL_ARGS(guard, heights_arg(portion->right),
							 int64_arg(report->retired_below),
							 heights_with_older_rows(report, portion->right),
							 (SqlArg){INT8OID, Int64GetDatum(report->writes->command),
									  report->writes->event != ON_DELETE}),
					NULL, NULL);
	else if (portion->right.count > 0)
		private_run("SELECT reorg_guard.note_departure($1, $2, $3)",
					SQL_ARGS(guard, heights_arg(portion->right),
							 bool_arg(portion->effect == ROWS_MOVED)),
					NULL, NULL);

	if (portion->wrong.count > 0 || portion->unlisted.count > 0)
		private_run("SELECT reorg_guard.note_wrong_removal($1, $2, $3, $4, $5)",
					SQL_ARGS(guard, int64s_arg(portion->wrong),
							 portion->wrong_keys ? built_array_arg(portion->wrong_keys)
												 : pointer_arg(BYTEAARRAYOID, NULL),
							 heights_arg(portion->unlisted), bool_arg(deleted)),
					NULL, NULL);
}

/* Since the snapshot by which the chain is read. */
static bool
has_been_replaced(const Chain *chain, int64 height)
{
	Chain now = *chain;
	int64 reorg_id = NO_REORG;
	int64 fork;

	(void) lowest_fork_since(chain, &reorg_id);
	now.snapshot = RegisterSnapshot(GetLatestSnapshot());
	fork = lowest_fork_since(&now, &reorg_id);
	UnregisterSnapshot(now.snapshot);
	return fork < height;
}

/* The verdicts were reached before the lock was had, so no reorg may have come since. */
static void
check_written_back(const Guard *guard, Int64List heights)
{
	int64 refused;

	Assert(guard->loader_id != NO_LOADER && heights.count > 0);
	if (!loader_allow_write_back(guard->loader_id) ||
		has_been_replaced(guard->chain, heights.items[heights.count - 1]))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not write to %s while its loader is sent back",
							   guard_table_name(guard)),
						errhint("Retry the transaction.")));
	refused = private_int64("SELECT reorg_guard.first_not_missing($1, $2)",
							SQL_ARGS(int64_arg(guard->id), heights_arg(heights)));
	if (refused != NO_HEIGHT)
		refuse_unclaimed(guard->id, refused);
}

static void
record_arrival(const Report *report, const Portion *portion)
{
	const Guard *guard = report->guard;

	if (portion->unclaimed.count > 0)
		check_written_back(guard, portion->unclaimed);
	if (portion->right.count > 0)
		private_run("SELECT reorg_guard.note_rewritten($1, $2)",
					SQL_ARGS(int64_arg(guard->id), heights_arg(portion->right)), NULL,
					NULL);
	if (portion->effect != ROWS_ATTACHED)
		write_append(guard, WRITE_INSERTED, heights_arg(portion->all));
	if (portion->effect == ROWS_ARRIVED)
		private_run("SELECT reorg_guard.note_followers($1, $2)",
					SQL_ARGS(int64_arg(guard->id), heights_arg(portion->all)), NULL, NULL);
}

/* False if there was none left. */
static bool
report_portion(Report *report, Effect effect)
{
	Portion portion = {effect};
	int count = 0;
	Place place;

	while (count < PLACES_PER_RECORD &&
		   places_next(&report->writes->places[effect], &place))
	{
		sort_place(report, &portion, place);
		count++;
	}
	if (count == 0 || effect == ROWS_HASHED)
		return count > 0;
	if (effect <= ROWS_LEFT)
		record_removal(report, &portion);
	else if (effect == ROWS_UPDATED)
		write_append(report->guard, WRITE_UPDATED, heights_arg(portion.all));
	else
		record_arrival(report, &portion);
	return count == PLACES_PER_RECORD;
}

void
report_unknown_writes(const Guard *guard, bool may_have_removed)
{
	private_run("SELECT CASE WHEN $2 THEN reorg_guard.note_unknown_removal(g) END,"
				" reorg_guard.append_write($1, 'a', reorg_guard.upwards(0))"
				" FROM reorg_guard.written_guard($1) g",
				SQL_ARGS(int64_arg(guard->id), bool_arg(may_have_removed)), NULL, NULL);
}

static void
report_places(Writes *writes)
{
	Report report = {writes, writes->guard, NULL, writes->takes_all ? 0 : NO_HEIGHT};
	MemoryContext context = AllocSetContextCreate(writes->context, "reorg_guard report",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int effect = 0; effect < EFFECTS; effect++)
		while (!places_are_empty(&writes->places[effect]) &&
			   report_portion(&report, effect))
			MemoryContextReset(context);
	if (report.judge != NULL)
		judge_free(report.judge);
	MemoryContextSwitchTo(caller);
}

static void
report_one(Writes *writes)
{
	bool may_have_removed = !places_are_empty(&writes->places[ROWS_DELETED]) ||
							!places_are_empty(&writes->places[ROWS_MOVED]);

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	if (writes->guard->via_id == NO_GUARD || writes->event == ON_MEMBERS_CHANGE ||
		look_up_keys(writes))
		report_places(writes);
	else
		report_unknown_writes(writes->guard, may_have_removed);
	PopActiveSnapshot();
}

/* Report what this subtransaction has noted. With NO_GUARD, for every guard. */
void
report_writes(int64 guard_id, WriteEvent event, int from_depth)
{
	Writes *writes;
	Writes *inserts;

	while ((writes = writes_take(guard_id, event, from_depth)) != NULL)
	{
		report_one(writes);

		/* Those of the same statement have waited for these. */
		while (writes->has_inserts &&
			   (inserts = writes_take(writes->guard_id, ON_INSERT, writes->depth)) != NULL)
		{
			report_one(inserts);
			writes_free(inserts);
		}
		writes_free(writes);
	}
}
