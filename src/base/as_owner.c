/*
 * as_owner.c
 *	  Run a statement on a user's table, as that table's owner.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/rel.h"

#include "base/as_owner.h"
#include "base/identity.h"

/* Its own or its partitions', that enforce a foreign key or another constraint. */
bool
may_have_constraint_triggers(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	bool found = table->rd_rel->relhassubclass;

	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
		found |= OidIsValid(table->trigdesc->triggers[i].tgconstraint);
	table_close(table, NoLock);
	return found;
}

static void
set_constraints(const char *names, const char *mode)
{
	if (names != NULL)
		query_run(psprintf("SET CONSTRAINTS %s %s", names, mode), NO_SQL_ARGS, QUERY_WRITE,
				  NULL, NULL);
}

static char *
deferrable_constraints(List *relids, bool only_deferred)
{
	char *all = NULL;
	ListCell *cell;

	foreach (cell, relids)
	{
		char *names =
			may_have_constraint_triggers(lfirst_oid(cell))
				? private_string(
					  "SELECT reorg_guard.deferrable_constraints($1, $2)",
					  SQL_ARGS(oid_arg(lfirst_oid(cell)), bool_arg(only_deferred)))
				: NULL;

		if (names != NULL)
			all = all ? psprintf("%s, %s", all, names) : names;
	}
	return all;
}

/*
 * The statement writes to these tables, which have one owner. A check deferred to commit
 * would run as whoever commits, so PostgreSQL refuses to queue one; we make them immediate
 * meanwhile.
 */
static uint64
write_over(List *relids, EphemeralNamedRelation input, const char *sql, const SqlArg *args,
		   RowCallback callback, void *arg)
{
	char *deferrable = deferrable_constraints(relids, false);
	char *deferred = deferrable ? deferrable_constraints(relids, true) : NULL;
	Identity caller = become_table_owner(linitial_oid(relids));
	uint64 rows;

	set_constraints(deferrable, "IMMEDIATE");
	rows = query_run_over(input, sql, args, QUERY_WRITE, callback, arg);
	set_constraints(deferred, "DEFERRED");
	resume_identity(caller);
	return rows;
}

uint64
write_as_owner(List *relids, const char *sql, const SqlArg *args, RowCallback callback,
			   void *arg)
{
	return write_over(relids, NULL, sql, args, callback, arg);
}

uint64
write_rows_as_owner(Oid relid, const char *sql, EphemeralNamedRelation rows)
{
	return write_over(list_make1_oid(relid), rows, sql, NO_SQL_ARGS, NULL, NULL);
}

char *
string_as_owner(Oid relid, const char *sql, const SqlArg *args, QueryMode mode)
{
	Identity caller = become_table_owner(relid);
	char *string = query_string(sql, args, mode);

	resume_identity(caller);
	return string;
}

SQL_FUNCTION(reorg_guard_run_as_owner);

/* reorg_guard.run_as_owner(tbl, statement) returns the number of rows. */
Datum
reorg_guard_run_as_owner(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64((int64) write_as_owner(list_make1_oid(PG_GETARG_OID(0)),
										   text_to_cstring(PG_GETARG_TEXT_PP(1)),
										   NO_SQL_ARGS, NULL, NULL));
}

SQL_FUNCTION(reorg_guard_run_as_role);

/* reorg_guard.run_as_role(role, statement) */
Datum
reorg_guard_run_as_role(PG_FUNCTION_ARGS)
{
	Identity caller = become_role(PG_GETARG_OID(0));

	query_run(text_to_cstring(PG_GETARG_TEXT_PP(1)), NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
	resume_identity(caller);
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_read_as_owner);

/*
 * reorg_guard.read_as_owner(tbl, query, locking) returns the query's one text value.
 * Unless it locks rows, it sees all that is committed now.
 */
Datum
reorg_guard_read_as_owner(PG_FUNCTION_ARGS)
{
	char *string =
		string_as_owner(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1)),
						NO_SQL_ARGS, PG_GETARG_BOOL(2) ? QUERY_WRITE : QUERY_READ_LATEST);

	if (string == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(string));
}
