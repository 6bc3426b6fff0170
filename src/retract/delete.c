/*
 * delete.c
 *	  One DELETE whose rows all reach the archive.
 *
 * It fails rather than take more than its condition says, through a cascade, or
 * less, through a trigger or an old snapshot.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/as_owner.h"
#include "retract/delete.h"

static bool
delete_can_be_vetoed(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool found = table->trigdesc != NULL && table->trigdesc->trig_delete_before_row;

	table_close(table, NoLock);
	return found;
}

static void
check_none_left(const Deletion *self)
{
	Oid relid = self->guard->relid;
	char *probe =
		psprintf("SELECT 'found' FROM %s WHERE %s LIMIT 1", self->table, self->condition);

	if (delete_can_be_vetoed(relid) &&
		string_as_owner(relid, probe, self->args, QUERY_WRITE))
		ereport(ERROR,
				(errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
				 errmsg("a trigger on %s kept rows that must be retracted", self->table),
				 errhint("Make its BEFORE DELETE trigger return OLD.")));
	if (IsolationUsesXactSnapshot() &&
		string_as_owner(relid, probe, self->args, QUERY_READ_LATEST))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access to the rows of %s", self->table),
						errdetail("Rows that must be retracted were written after this "
								  "transaction took its snapshot."),
						errhint("Retry the transaction.")));
}

/* The columns of reorg_guard.cascades(). */
enum
{
	CASCADE_NAME,
	CASCADE_CHILD,
	CASCADE_KEYS_SQL,
	CASCADE_PROBE_SQL
};

/* Guarded children have been through their own retraction, so what is left must stay. */
static void
check_cascade(TupleTableSlot *cascade, void *arg)
{
	const Deletion *deletion = arg;
	const Datum *columns = cascade->tts_values;
	Oid child = DatumGetObjectId(columns[CASCADE_CHILD]);
	char *keys = string_as_owner(deletion->guard->relid,
								 TextDatumGetCString(columns[CASCADE_KEYS_SQL]),
								 deletion->args, QUERY_WRITE);

	if (keys != NULL &&
		string_as_owner(child,
						psprintf("WITH doomed (keys) AS (SELECT %s::jsonb) %s",
								 quote_literal_cstr(keys),
								 TextDatumGetCString(columns[CASCADE_PROBE_SQL])),
						deletion->args, QUERY_READ_LATEST) != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
				 errmsg("foreign key \"%s\" would cascade to rows of \"%s\" that must stay",
						TextDatumGetCString(columns[CASCADE_NAME]), get_rel_name(child)),
				 errhint("Delete those rows, or make them refer to a row that stays.")));
}

/* An action for attempt(). */
void
deletion_run(void *deletion)
{
	Deletion *self = deletion;
	Oid relid = self->guard->relid;
	Archiver *archiver = archiver_create(self->guard, self->occasion);

	if (may_have_triggers(relid))
		private_run("SELECT * FROM reorg_guard.cascades($1, $2)",
					SQL_ARGS(oid_arg(relid), string_arg(self->condition)), check_cascade,
					self);
	write_as_owner(
		relid,
		psprintf("DELETE FROM %s WHERE %s RETURNING *", self->table, self->condition),
		self->args, archive_row, archiver);
	check_none_left(self);
	self->highest = archiver_finish(archiver);
}
