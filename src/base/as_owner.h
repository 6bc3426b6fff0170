/*
 * as_owner.h
 *	  Run a statement on a user's table, as that table's owner.
 */
#ifndef REORG_BASE_AS_OWNER_H
#define REORG_BASE_AS_OWNER_H

#include "base/query.h"

extern bool may_have_constraint_triggers(Oid relid);
extern uint64 write_as_owner(List *relids, const char *sql, const SqlArg *args,
							 RowCallback callback, void *arg);
extern uint64 write_rows_as_owner(Oid relid, const char *sql, EphemeralNamedRelation rows);
extern char *string_as_owner(Oid relid, const char *sql, const SqlArg *args,
							 QueryMode mode);

#endif
