/*
 * survey.c
 *	  Read which blocks a guarded table has rows of, and judge each.
 *
 * The table is asked for heights and hashes only, with constants for bounds, so
 * the same query serves a local table, a partitioned one and a sharded one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/identity.h"
#include "base/result.h"
#include "catalog/guard_relation.h"
#include "verdict/survey.h"

#define PROGRESS_INTERVAL_MS 5000
#define ROWS_BETWEEN_CLOCK_READS 65536

typedef struct Survey
{
	GuardSql sql;
	bool remote;
	Judge *judge;
	GroupCallback callback;
	void *arg;
	MemoryContext caller_context;
	MemoryContext group_context;
	RowGroup group;
} Survey;

Heights
height_range(int64 from, int64 to)
{
	return (Heights){.from = from, .to = to};
}

Heights
height_list(Int64List ascending)
{
	Heights heights = height_range(0, NO_HEIGHT);

	if (ascending.count > 0)
		heights = height_range(ascending.items[0], ascending.items[ascending.count - 1]);
	if (heights.to - heights.from >= ascending.count)
		heights.only = ascending;
	return heights;
}

char *
height_condition(const GuardSql *sql, Heights heights, SqlParams *params)
{
	char *from = sql_param(params, int64_arg(heights.from));
	char *to = sql_param(params, int64_arg(heights.to));

	if (heights.from == UNUSABLE_HEIGHT)
		return psprintf("%s AND %s IS NULL", sql->chain_filter, sql->height);
	return psprintf(
		"%s AND %s OPERATOR(pg_catalog.>=) %s AND %s OPERATOR(pg_catalog.<=) %s%s",
		sql->chain_filter, sql->height, from, sql->height, to,
		heights.only.count > 0
			? psprintf(" AND %s OPERATOR(pg_catalog.=) ANY (%s)", sql->height,
					   sql_param(params, int64s_arg(heights.only)))
			: "");
}

static char *
survey_condition(const GuardSql *sql, Heights heights, SqlParams *params)
{
	char *condition = height_condition(sql, heights, params);

	if (heights.not_by == NULL)
		return condition;
	Assert(sql->ancestors == NULL);
	return psprintf(
		"%s AND NOT (xmin OPERATOR(pg_catalog.=) %s AND cmin OPERATOR(pg_catalog.=) %s)",
		condition,
		sql_param(params,
				  (SqlArg){XIDOID, TransactionIdGetDatum(GetCurrentTransactionId())}),
		sql_param(params, (SqlArg){CIDOID, CommandIdGetDatum(*heights.not_by)}));
}

/* With ONLY, TimescaleDB leaves out the compressed rows of a chunk. */
static GuardSql
sql_of_member(const Guard *guard, Oid member, bool alone)
{
	return guard_sql_of_member(guard, member, alone && has_subclass(member));
}

static void
finish_group(Survey *self)
{
	MemoryContext caller;

	if (self->group.rows == 0)
		return;
	self->group.verdict = judge_row(self->judge, self->group.height, self->group.spelling);
	caller = MemoryContextSwitchTo(self->caller_context);
	self->callback(&self->group, self->arg);
	MemoryContextSwitchTo(caller);
	self->group.rows = 0;
}

static void
receive(TupleTableSlot *row, void *arg)
{
	Survey *self = arg;
	int64 height =
		row_height(row->tts_values[0], row->tts_isnull[0], self->sql.height_type);
	Spelling spelling =
		row_spelling(row->tts_values[1], row->tts_isnull[1], self->sql.hash_type);

	if (height != self->group.height || !spellings_equal(spelling, self->group.spelling))
	{
		MemoryContext caller;

		finish_group(self);
		MemoryContextReset(self->group_context);
		caller = MemoryContextSwitchTo(self->group_context);
		self->group.height = height;
		self->group.spelling = spelling_copy(spelling);
		MemoryContextSwitchTo(caller);
	}
	self->group.rows += self->remote ? DatumGetInt64(row->tts_values[2]) : 1;
}

/* The callback runs as the table's owner, in the caller's memory context. */
void
survey(const Guard *guard, Heights heights, Occasion occasion, GroupCallback callback,
	   void *arg)
{
	Survey self = {.callback = callback, .arg = arg, .group.height = NO_HEIGHT};
	SqlParams params = {0};
	Identity caller;
	char *query;

	if (heights.from > heights.to)
		return;
	self.sql = OidIsValid(heights.member) ? sql_of_member(guard, heights.member, true)
										  : guard_sql(guard);
	self.remote = !OidIsValid(heights.member) && may_be_remote(guard->relid);
	self.judge = judge_create(guard->chain, guard, occasion);
	self.caller_context = CurrentMemoryContext;
	self.group_context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard survey",
											   ALLOCSET_SMALL_SIZES);

	/* Counting runs here beats a hash aggregate, unless rows must travel to us. */
	query = psprintf("SELECT %s, %s%s FROM %s WHERE %s%s", self.sql.height, self.sql.hash,
					 self.remote ? ", pg_catalog.count(*)" : "", self.sql.rows,
					 survey_condition(&self.sql, heights, &params),
					 self.remote ? " GROUP BY 1, 2" : "");

	caller = become_table_owner(OidIsValid(heights.member) ? heights.member : guard->relid);
	query_run(query, params.args,
			  guard->chain->snapshot == LATEST ? QUERY_READ_LATEST : QUERY_READ, receive,
			  &self);
	finish_group(&self);
	resume_identity(caller);

	MemoryContextDelete(self.group_context);
	judge_free(self.judge);
}

static void
note_row(const RowGroup *group, void *found)
{
	*(bool *) found = true;
}

bool
has_rows(const Guard *guard, Heights heights)
{
	bool found = false;

	survey(guard, heights, JUST_READING, note_row, &found);
	return found;
}

/* The columns of reorg_guard.row_group. */
enum
{
	COL_HEIGHT,
	COL_KEY,
	COL_ROWS,
	COL_PROVEN,
	COL_DISPROVED,
	COL_SUPERSEDED,
	COL_RELEASED,
	COL_TALLY,
	COL_DUE,
	COL_REORG_ID,
	COL_LOSING
};

typedef struct Report
{
	ReturnSetInfo *result;
	bool auditing; /* leave out proven rows, and say how far we are */
	int64 rows;
	int64 next_clock_read;
	TimestampTz last_notice;
} Report;

static void
report_progress(Report *report, const RowGroup *group)
{
	report->rows += group->rows;
	if (report->rows < report->next_clock_read)
		return;
	report->next_clock_read = report->rows + ROWS_BETWEEN_CLOCK_READS;
	if (!TimestampDifferenceExceeds(report->last_notice, GetCurrentTimestamp(),
									PROGRESS_INTERVAL_MS))
		return;
	report->last_notice = GetCurrentTimestamp();
	ereport(NOTICE, (errmsg("audited %lld rows, now at height %lld",
							(long long) report->rows, (long long) group->height),
					 errhidecontext(true)));
}

static void
report_group(const RowGroup *group, void *arg)
{
	Report *report = arg;
	const Verdict *verdict = group->verdict;
	Standing standing = verdict->evidence.standing;
	Tally tally = verdict->fate.tally;

	if (report->auditing)
		report_progress(report, group);
	if (!report->auditing || standing != STANDING_CANONICAL)
	{
		StoreRow row = {0};

		if (group->height != UNUSABLE_HEIGHT)
			row_set_int64(&row, COL_HEIGHT, group->height);
		row_set_pointer(&row, COL_KEY, verdict->key);
		row_set_int64(&row, COL_ROWS, group->rows);
		row_set(&row, COL_PROVEN, BoolGetDatum(standing == STANDING_CANONICAL));
		row_set(&row, COL_DISPROVED, BoolGetDatum(is_disproved(standing)));
		row_set(&row, COL_SUPERSEDED, BoolGetDatum(standing == STANDING_SUPERSEDED));
		row_set(&row, COL_RELEASED, BoolGetDatum(verdict->evidence.was_released));
		if (tally != TALLY_NONE)
			row_set_string(&row, COL_TALLY, tally == TALLY_HELD ? "held" : "orphaned");
		row_set(&row, COL_DUE, BoolGetDatum(verdict->fate.action != ACTION_LEAVE));
		row_set_optional(&row, COL_REORG_ID, verdict->reorg_id);
		row_set(&row, COL_LOSING,
				BoolGetDatum(verdict->rival != NULL &&
							 verdict->rival->status != STATUS_SUPERSEDED));
		result_add(report->result, &row);
	}
}

SQL_FUNCTION(reorg_guard_survey);

/*
 * reorg_guard.survey(guard_id, from_height, to_height, auditing), where NULL
 * bounds select rows with no height; or reorg_guard.survey(guard_id, heights).
 */
Datum
reorg_guard_survey(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_by_id(PG_GETARG_INT64(0), GetActiveSnapshot());
	Report report = {.result = result_begin(fcinfo), .last_notice = GetCurrentTimestamp()};
	Heights heights = height_range(UNUSABLE_HEIGHT, UNUSABLE_HEIGHT);

	if (PG_NARGS() == 2)
		heights = height_list(int64s_from_array(PG_GETARG_DATUM(1)));
	else
	{
		if (!PG_ARGISNULL(1))
			heights = height_range(PG_GETARG_INT64(1), PG_GETARG_INT64(2));
		report.auditing = PG_GETARG_BOOL(3);
	}
	survey(guard, heights, (Occasion){OCCASION_SWEEP, NULL, MAX_HEIGHT}, report_group,
		   &report);
	return (Datum) 0;
}

static void
keep_bounds(TupleTableSlot *row, void *arg)
{
	StoreRow *bounds = arg;

	for (int i = 0; i < 2; i++)
		row_set_optional(
			bounds, i, row->tts_isnull[i] ? NO_HEIGHT : DatumGetInt64(row->tts_values[i]));
}

/* The planner takes min() and max() from an index only where there is no join. */
static char *
bounds_query(const GuardSql *sql, const char *condition)
{
	char *ordered = psprintf("SELECT %s FROM %s WHERE %s ORDER BY 1", sql->height,
							 sql->rows, condition);

	if (sql->ancestors != NULL)
		return psprintf(
			"SELECT (%s LIMIT 1)::pg_catalog.int8, (%s DESC LIMIT 1)::pg_catalog.int8",
			ordered, ordered);
	return psprintf("SELECT pg_catalog.min(%s)::pg_catalog.int8, "
					"pg_catalog.max(%s)::pg_catalog.int8 FROM %s WHERE %s",
					sql->height, sql->height, sql->rows, condition);
}

SQL_FUNCTION(reorg_guard_height_bounds);

/*
 * reorg_guard.height_bounds(guard_id, member, from_height, to_height, alone): the lowest
 * and highest height with a row, in one member of the table or, with NULL, in all.
 */
Datum
reorg_guard_height_bounds(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_by_id(PG_GETARG_INT64(0), GetActiveSnapshot());
	Heights heights =
		height_range(PG_GETARG_INT64(2), PG_ARGISNULL(3) ? MAX_HEIGHT : PG_GETARG_INT64(3));
	Oid table = PG_ARGISNULL(1) ? guard->relid : PG_GETARG_OID(1);
	GuardSql sql = sql_of_member(guard, table, PG_NARGS() > 4 && PG_GETARG_BOOL(4));
	SqlParams params = {0};
	StoreRow bounds = {0};
	Identity caller;
	char *query;

	query = bounds_query(&sql, height_condition(&sql, heights, &params));
	caller = become_table_owner(table);
	query_run(query, params.args, QUERY_READ, keep_bounds, &bounds);
	resume_identity(caller);
	return result_row(fcinfo, &bounds);
}
