/*
 * connection.c
 *	  Connections to the servers of foreign tables.
 *
 * We connect as postgres_fdw would for the table's owner: with the options of its server
 * and of the owner's user mapping, and under the same rule on passwords. Every wait can
 * be cancelled.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "common/string.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/identity.h"
#include "mirror/connection.h"

/* For one user mapping, kept until its options change or it fails. */
typedef struct Connection
{
	Oid mapping;
	char *options;
	bool may_stay; /* between transactions */
	PGconn *libpq;
} Connection;

static List *connections = NIL;

void
connection_close(PGconn *connection)
{
	ListCell *cell;

	foreach (cell, connections)
	{
		Connection *open = lfirst(cell);

		if (open->libpq != connection)
			continue;
		connections = foreach_delete_current(connections, cell);
		PQfinish(connection);
		ReleaseExternalFD();
		pfree(open->options);
		pfree(open);
	}
}

bool
connection_may_stay(const PGconn *connection)
{
	ListCell *cell;

	foreach (cell, connections)
		if (((Connection *) lfirst(cell))->libpq == connection)
			return ((Connection *) lfirst(cell))->may_stay;
	return false;
}

/* Until the socket is ready for one of these events. */
void
connection_wait(PGconn *connection, int events, TimestampTz deadline)
{
	TimestampTz now = GetCurrentTimestamp();
	int happened;

	do
	{
		if (now >= deadline)
			ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
							errmsg("the other server does not answer"),
							errhint("Check that it runs, and can be reached.")));
		happened = WaitLatchOrSocket(
			MyLatch, events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | WL_TIMEOUT,
			PQsocket(connection),
			TimestampDifferenceMilliseconds(now, Min(deadline, now + USECS_PER_MINUTE)),
			PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		now = GetCurrentTimestamp();
	} while ((happened & events) == 0);
}

static bool
is_libpq_option(const char *name)
{
	static PQconninfoOption *known = NULL;

	if (known == NULL && (known = PQconndefaults()) == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	for (const PQconninfoOption *option = known; option->keyword != NULL; option++)
		if (strcmp(option->keyword, name) == 0)
			return true;
	return false;
}

/* NULL if it is not among them. */
static DefElem *
find_option(List *options, const char *name)
{
	DefElem *found = NULL;
	ListCell *cell;

	foreach (cell, options)
		if (strcmp(((DefElem *) lfirst(cell))->defname, name) == 0)
			found = lfirst(cell);
	return found;
}

static PGconn *
start_connecting(List *options)
{
	const char **names = palloc0((list_length(options) + 2) * sizeof(char *));
	const char **values = palloc0((list_length(options) + 2) * sizeof(char *));
	int count = 0;
	ListCell *cell;

	foreach (cell, options)
	{
		DefElem *option = lfirst(cell);

		if (!is_libpq_option(option->defname))
			continue;
		names[count] = option->defname;
		values[count++] = defGetString(option);
	}
	names[count] = "client_encoding";
	values[count] = GetDatabaseEncodingName();
	return PQconnectStartParams(names, values, false);
}

static void
finish_connecting(PGconn *connection, const ForeignServer *server, TimestampTz deadline)
{
	DefElem *timeout = find_option(server->options, "connect_timeout");
	int seconds = timeout ? strtoint(defGetString(timeout), NULL, 10) : 0;
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	if (seconds > 0)
		deadline = Min(deadline, GetCurrentTimestamp() + seconds * USECS_PER_SEC);
	while (PQstatus(connection) != CONNECTION_BAD && status != PGRES_POLLING_OK)
	{
		connection_wait(connection,
						status == PGRES_POLLING_READING ? WL_SOCKET_READABLE
														: WL_SOCKET_WRITEABLE,
						deadline);
		status = PQconnectPoll(connection);
	}
	if (PQstatus(connection) != CONNECTION_OK || PQsetnonblocking(connection, true) != 0)
		ereport(ERROR, (errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
						errmsg("could not connect to server \"%s\"", server->servername),
						errdetail_internal("%s", pchomp(PQerrorMessage(connection)))));
}

/* Without one, a role would log in with whatever rights the server's own account has. */
static bool
needs_password(Oid owner, const UserMapping *mapping)
{
	DefElem *required = find_option(mapping->options, "password_required");

	return !superuser_arg(owner) && (required == NULL || defGetBoolean(required));
}

static void
refuse_without_password(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			 errmsg("password is required"),
			 errhint("The target's owner is no superuser. Its user mapping must have a "
					 "password, and the other server must ask for it.")));
}

static void
ignore_notice(void *arg, const char *message)
{
}

static PGconn *
open_connection(const ForeignServer *server, Oid mapping, List *options,
				TimestampTz deadline)
{
	DefElem *keep = find_option(server->options, "keep_connections");
	MemoryContext caller;
	Connection *open;

	if (!AcquireExternalFD())
		ereport(ERROR, (errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
						errmsg("too many files are open to connect to server \"%s\"",
							   server->servername),
						errhint("Raise max_files_per_process.")));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	open = palloc0(sizeof(Connection));
	open->may_stay = keep == NULL || defGetBoolean(keep);
	connections = lappend(connections, open);
	open->options = nodeToString(options);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		open->libpq = start_connecting(options);
		PQsetNoticeProcessor(open->libpq, ignore_notice, NULL);
		finish_connecting(open->libpq, server, deadline);
	}
	PG_CATCH();
	{
		connection_close(open->libpq);
		PG_RE_THROW();
	}
	PG_END_TRY();
	open->mapping = mapping;
	return open->libpq;
}

/* NULL if there is none with these options. */
static PGconn *
kept_connection(Oid mapping, List *options)
{
	ListCell *cell;

	foreach (cell, connections)
	{
		Connection *open = lfirst(cell);

		if (open->mapping != mapping)
			continue;
		if (strcmp(open->options, nodeToString(options)) == 0 ||
			PQtransactionStatus(open->libpq) != PQTRANS_IDLE)
			return open->libpq;
		connection_close(open->libpq);
		break;
	}
	return NULL;
}

PGconn *
connection_for(Oid foreign_table, TimestampTz deadline)
{
	Oid owner = relation_owner(foreign_table);
	ForeignServer *server = GetForeignServer(GetForeignTable(foreign_table)->serverid);
	UserMapping *mapping = GetUserMapping(owner, server->serverid);
	List *options = list_concat_copy(server->options, mapping->options);
	DefElem *password = find_option(options, "password");
	PGconn *connection = kept_connection(mapping->umid, options);

	if (needs_password(owner, mapping) &&
		(password == NULL || *defGetString(password) == '\0'))
		refuse_without_password();
	if (connection == NULL)
		connection = open_connection(server, mapping->umid, options, deadline);
	if (needs_password(owner, mapping) && !PQconnectionUsedPassword(connection))
	{
		if (PQtransactionStatus(connection) == PQTRANS_IDLE)
			connection_close(connection);
		refuse_without_password();
	}
	return connection;
}
