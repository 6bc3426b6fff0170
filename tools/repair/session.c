/*
 * session.c
 *	  A connection that has the sole right to repair some tables.
 */
#include <poll.h>
#include <string.h>

#include "report.h"
#include "session.h"

#define LOCK_NOT_AVAILABLE "55P03"

/* Reports a failure, and returns NULL for it. */
static PGresult *
checked(const Session *session, PGresult *result)
{
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (PQresultStatus(result) == PGRES_TUPLES_OK ||
		PQresultStatus(result) == PGRES_COMMAND_OK)
		return result;
	report("%s%s%s", message ? message : PQerrorMessage(session->connection),
		   hint ? "\nHint: " : "", hint ? hint : "");
	PQclear(result);
	return NULL;
}

static PGresult *
send_query(const Session *session, const char *sql, const char *third, const char *fourth,
		   const char *fifth)
{
	const char *values[] = {PQgetvalue(session->table_array, 0, 0), session->chain, third,
							fourth, fifth};
	int count = 2 + (third != NULL) + (fourth != NULL) + (fifth != NULL);

	return PQexecParams(session->connection, sql, count, NULL, values, NULL, NULL, 0);
}

/* Parameters that are not used are NULL. Returns NULL after a failure. */
PGresult *
session_query(Session *session, const char *sql, const char *third, const char *fourth,
			  const char *fifth)
{
	return checked(session, send_query(session, sql, third, fourth, fifth));
}

static bool
run(const Session *session, const char *sql)
{
	PGresult *result = checked(session, PQexec(session->connection, sql));

	PQclear(result);
	return result != NULL;
}

/* Tables are still found by the user's own path. */
static bool
find_extension(const Session *session)
{
	PGresult *result =
		checked(session,
				PQexec(session->connection, "SELECT set_config('search_path', concat_ws(', "
											"', nullif(current_setting('search_path'), ''),"
											" extnamespace::regnamespace), false) FROM "
											"pg_extension WHERE extname = 'reorg_guard'"));
	bool found = PQntuples(result) > 0;

	if (result != NULL && !found)
		report(
			"database \"%s\" lacks the extension\nHint: Name the right database with -d.",
			PQdb(session->connection));
	PQclear(result);
	return found;
}

/* The server quotes the names. They stay names, since a rebuilt table may take one. */
static bool
make_table_array(Session *session)
{
	PQclear(session->table_array);
	session->table_array = NULL;
	for (int i = 0; i < session->ntables; i++)
	{
		PGresult *shorter = session->table_array;
		const char *values[] = {shorter ? PQgetvalue(shorter, 0, 0) : NULL,
								session->tables[i]};

		session->table_array = checked(
			session, PQexecParams(session->connection, "SELECT $1::text[] || $2::text", 2,
								  NULL, values, NULL, NULL, 0));
		PQclear(shorter);
		if (session->table_array == NULL)
			return false;
	}
	return true;
}

/* The wait lets the session of a predecessor that was just killed come to its end. */
static bool
exclude_twins(const Session *session)
{
	PGresult *result = send_query(
		session,
		"SELECT set_config('lock_timeout', '3s', true), pg_advisory_lock(key) FROM"
		" (SELECT hashtextextended(concat_ws(' ', 'reorg_repair', " CHAIN ","
		" pg_identify_object('pg_class'::regclass, tbl, 0)::text), 0)"
		" FROM unnest(" TABLES ") tbl ORDER BY 1) keys (key)",
		NULL, NULL, NULL);
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	bool alone = sqlstate == NULL || strcmp(sqlstate, LOCK_NOT_AVAILABLE) != 0;

	if (alone)
		result = checked(session, result);
	else
		report("another reorg_repair is already working on one of these tables of chain "
			   "\"%s\"",
			   session->chain);
	PQclear(result);
	return alone && result != NULL;
}

/* Does nothing if it is open. */
bool
session_open(Session *session)
{
	const char *keywords[] = {"fallback_application_name",
							  "client_encoding",
							  "keepalives_idle",
							  "host",
							  "port",
							  "user",
							  "dbname",
							  NULL};
	const char *values[] = {"reorg_repair",	   "UTF8",		  "30",
							session->host,	   session->port, session->user,
							session->conninfo, NULL};

	if (PQstatus(session->connection) == CONNECTION_OK)
		return true;
	PQfinish(session->connection);
	session->connection = PQconnectdbParams(keywords, values, true);

	/* The session is idle while the command runs, and its end would let a twin in. */
	if (PQstatus(session->connection) != CONNECTION_OK)
		report("%s", PQerrorMessage(session->connection));
	else if (run(session, "SET default_transaction_isolation = 'read committed';"
						  "SET idle_session_timeout = 0; LISTEN reorg_guard") &&
			 find_extension(session) && make_table_array(session) && exclude_twins(session))
		return true;
	PQfinish(session->connection);
	session->connection = NULL;
	return false;
}

static bool
was_notified(const Session *session)
{
	PGnotify *notification;
	bool any = false;

	(void) PQconsumeInput(session->connection);
	while ((notification = PQnotifies(session->connection)) != NULL)
	{
		PQfreemem(notification);
		any = true;
	}
	return any;
}

/* Until a reorg commits, the connection is lost, or the time is up. */
void
session_wait(Session *session, int milliseconds)
{
	struct pollfd socket = {.fd = PQsocket(session->connection), .events = POLLIN};

	if (!was_notified(session) && PQstatus(session->connection) == CONNECTION_OK &&
		poll(&socket, 1, milliseconds) > 0)
		(void) was_notified(session);
}
