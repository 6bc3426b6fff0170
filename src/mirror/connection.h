/*
 * connection.h
 *	  Connections to the servers of foreign tables.
 */
#ifndef REORG_MIRROR_CONNECTION_H
#define REORG_MIRROR_CONNECTION_H

#include "libpq-fe.h"
#include "utils/timestamp.h"

#define NO_DEADLINE DT_NOEND

extern PGconn *connection_for(Oid foreign_table, TimestampTz deadline);
extern bool connection_may_stay(const PGconn *connection);
extern void connection_close(PGconn *connection);
extern void connection_wait(PGconn *connection, int events, TimestampTz deadline);

#endif
