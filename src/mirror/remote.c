/*
 * remote.c
 *	  A transaction on the server of a mirror's target.
 *
 * It begins with its first statement, and ends with reorg_guard.commit_remote(). If ours
 * fails first, the connection is closed, which needs no answer from a server that hangs.
 *
 * Nothing outlasts it there: no setting, no prepared statement and no lock. A pooler may
 * hand the session to another client.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "storage/latch.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "base/identity.h"
#include "mirror/connection.h"
#include "mirror/remote.h"

int mirror_timeout;

/* Under these, each value has one spelling, which any server reads back exactly. */
static const char *const plain_forms[][2] = {
	{"TimeZone", "UTC"},		 {"DateStyle", "ISO"},	  {"IntervalStyle", "postgres"},
	{"extra_float_digits", "3"}, {"bytea_output", "hex"}, {"xmloption", "content"},
	{"array_nulls", "on"},
};

/* Of the open transaction. The result is kept here so that an error cannot leak it. */
static PGconn *connection = NULL;
static PGresult *result = NULL;
static int began_at_level;

/* Until the enclosing NewGUCNestLevel() ends. */
void
use_plain_forms(bool with_time_zone)
{
	for (size_t i = with_time_zone ? 0 : 1; i < lengthof(plain_forms); i++)
		set_local(plain_forms[i][0], plain_forms[i][1]);
}

static void
keep_result(PGresult *next)
{
	PQclear(result);
	result = next;
}

static void
hang_up(void)
{
	keep_result(NULL);
	if (connection != NULL)
		connection_close(connection);
	connection = NULL;
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	hang_up();
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB &&
		GetCurrentTransactionNestLevel() <= began_at_level)
		hang_up();
}

static void
report_error(void)
{
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
	int code = state ? MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])
					 : ERRCODE_CONNECTION_FAILURE;

	/* The other server's cancel must not pass for one of ours. */
	ereport(ERROR,
			(errcode(code == ERRCODE_QUERY_CANCELED ? ERRCODE_FDW_ERROR : code),
			 errmsg_internal("%s", message ? message : pchomp(PQerrorMessage(connection))),
			 hint ? errhint("%s", hint) : 0));
}

/* The server may need us to read before it reads on. */
static bool
send_all(TimestampTz deadline)
{
	int left;

	while ((left = PQflush(connection)) > 0)
	{
		connection_wait(connection, WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE, deadline);
		if (!PQconsumeInput(connection))
			return false;
	}
	return left == 0;
}

/* Keeps the last result of what was sent. False if that failed. */
static bool
await_results(bool was_sent, TimestampTz deadline)
{
	keep_result(NULL);
	if (!was_sent || !send_all(deadline))
		return false;
	for (;;)
	{
		PGresult *next;

		while (PQisBusy(connection))
		{
			connection_wait(connection, WL_SOCKET_READABLE, deadline);
			if (!PQconsumeInput(connection))
				return false;
		}
		if ((next = PQgetResult(connection)) == NULL)
			return true;
		keep_result(next);
		if (PQresultStatus(next) == PGRES_COPY_IN)
			return true;
		if (PQresultStatus(next) != PGRES_COMMAND_OK &&
			PQresultStatus(next) != PGRES_TUPLES_OK)
			return false;
	}
}

static void
require_results(bool was_sent)
{
	if (!await_results(was_sent, NO_DEADLINE))
		report_error();
}

/*
 * Each statement must see what was committed while it waited for a lock, and must not go on
 * after we have given it up. The path is for the target's triggers.
 */
static char *
begin_sql(void)
{
	char *sql = psprintf("BEGIN ISOLATION LEVEL read committed;"
						 "SET LOCAL search_path = pg_catalog, public, pg_temp;"
						 "SELECT set_config('statement_timeout', '%1$d', true)"
						 " WHERE current_setting('statement_timeout')::interval"
						 " NOT BETWEEN '1 ms' AND '%1$d ms'",
						 mirror_timeout);

	for (size_t i = 0; i < lengthof(plain_forms); i++)
		sql =
			psprintf("%s; SET LOCAL %s = '%s'", sql, plain_forms[i][0], plain_forms[i][1]);
	return sql;
}

static void
join_transaction(Oid target)
{
	static bool is_registered = false;
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), mirror_timeout);

	if (!is_registered)
	{
		RegisterXactCallback(at_transaction_end, NULL);
		RegisterSubXactCallback(at_subtransaction_end, NULL);
		is_registered = true;
	}
	if (connection != NULL)
	{
		if (connection != connection_for(target, deadline))
			elog(ERROR, "the owner or the server of a target has changed");
		return;
	}

	/* A connection that was kept may have been closed since, so it gets a second try. */
	began_at_level = GetCurrentTransactionNestLevel();
	connection = connection_for(target, deadline);
	if (await_results(PQsendQuery(connection, begin_sql()), deadline))
		return;
	hang_up();
	connection = connection_for(target, deadline);
	if (!await_results(PQsendQuery(connection, begin_sql()), deadline))
		report_error();
}

static uint64
rows_written(void)
{
	return strtoull(PQcmdTuples(result), NULL, 10);
}

/* The statement need not use its parameter. */
uint64
remote_write(Oid target, const char *statement, const char *parameter)
{
	join_transaction(target);
	require_results(PQsendQueryParams(connection, statement, 1, (Oid[]){TEXTOID},
									  &parameter, NULL, NULL, 0));
	return rows_written();
}

void
remote_begin_copy(Oid target, const char *statement)
{
	join_transaction(target);
	require_results(PQsendQuery(connection, statement));
}

void
remote_copy_data(StringInfo data)
{
	if (PQputCopyData(connection, data->data, data->len) != 1 || !send_all(NO_DEADLINE))
		report_error();
	resetStringInfo(data);
}

uint64
remote_end_copy(void)
{
	require_results(PQputCopyEnd(connection, NULL) == 1);
	return rows_written();
}

/* The one value of the query's last statement, or NULL. It lasts until the next call. */
const char *
remote_read(Oid target, const char *query)
{
	const char *value;

	join_transaction(target);
	require_results(PQsendQuery(connection, query));
	if (PQntuples(result) == 0 || PQgetisnull(result, 0, 0))
		return NULL;
	value = PQgetvalue(result, 0, 0);
	(void) pg_verifymbstr(value, (int) strlen(value), false);
	return value;
}

SQL_FUNCTION(reorg_guard_commit_remote);

/* reorg_guard.commit_remote(is_last) does nothing if no transaction is open there. */
Datum
reorg_guard_commit_remote(PG_FUNCTION_ARGS)
{
	if (connection != NULL)
		require_results(PQsendQuery(connection, "COMMIT"));
	if (PG_GETARG_BOOL(0) || !connection_may_stay(connection))
		hang_up();
	keep_result(NULL);
	connection = NULL;
	PG_RETURN_VOID();
}
