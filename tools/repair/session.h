/*
 * session.h
 *	  A connection that has the sole right to repair some tables.
 */
#ifndef REPAIR_SESSION_H
#define REPAIR_SESSION_H

#include <stdbool.h>

#include <libpq-fe.h>

typedef struct Session
{
	const char *conninfo;
	const char *host;
	const char *port;
	const char *user;
	const char *chain;
	const char **tables;
	int ntables;

	PGconn *connection;
	PGresult *table_array;
} Session;

extern bool session_open(Session *session);
extern PGresult *session_query(Session *session, const char *sql, const char *third,
							   const char *fourth, const char *fifth);
extern void session_wait(Session *session, int milliseconds);

/* For session_query(), whose first two parameters these are. */
#define TABLES "$1::text[]::regclass[]"
#define CHAIN "$2::text"

#endif
