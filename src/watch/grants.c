/*
 * grants.c
 *	  The event trigger that tells schema/guard/grants.sql of a GRANT or a REVOKE.
 *
 * In SQL, an event trigger cannot learn which tables and roles a statement names.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "base/query.h"

static ArrayBuildState *
new_oids(void)
{
	return initArrayResult(OIDOID, CurrentMemoryContext, false);
}

static void
add_oid(ArrayBuildState *oids, Oid oid)
{
	accumArrayResult(oids, ObjectIdGetDatum(oid), false, OIDOID, CurrentMemoryContext);
}

/* If the statement is of this kind, the relations or the schemas that it names. */
static SqlArg
objects_arg(const GrantStmt *statement, GrantTargetType kind)
{
	ArrayBuildState *oids = new_oids();
	ListCell *cell;

	foreach (cell, statement->targtype == kind ? statement->objects : NIL)
		add_oid(oids, kind == ACL_TARGET_OBJECT
						  ? RangeVarGetRelid((RangeVar *) lfirst(cell), NoLock, true)
						  : get_namespace_oid(strVal(lfirst(cell)), true));
	return built_array_arg(oids);
}

static SqlArg
roles_arg(const GrantStmt *statement)
{
	ArrayBuildState *oids = new_oids();
	ListCell *cell;

	foreach (cell, statement->grantees)
	{
		RoleSpec *role = lfirst(cell);

		add_oid(oids, role->roletype == ROLESPEC_PUBLIC ? ACL_ID_PUBLIC
														: get_rolespec_oid(role, false));
	}
	return built_array_arg(oids);
}

static bool
covers_select(const GrantStmt *statement, bool on_columns)
{
	ListCell *cell;

	foreach (cell, statement->privileges)
	{
		AccessPriv *privilege = lfirst(cell);

		if ((privilege->cols != NIL) == on_columns &&
			(privilege->priv_name == NULL || strcmp(privilege->priv_name, "select") == 0))
			return true;
	}
	return statement->privileges == NIL && !on_columns;
}

static void
before_grant(const GrantStmt *statement, bool on_columns)
{
	if (covers_select(statement, on_columns))
		private_run("SELECT reorg_guard.before_grant($1, $2, $3, $4, $5)",
					SQL_ARGS(objects_arg(statement, ACL_TARGET_OBJECT),
							 objects_arg(statement, ACL_TARGET_ALL_IN_SCHEMA),
							 oid_arg(GetUserId()), roles_arg(statement),
							 bool_arg(on_columns)),
					NULL, NULL);
}

SQL_FUNCTION(reorg_guard_watch_grants);

Datum
reorg_guard_watch_grants(PG_FUNCTION_ARGS)
{
	EventTriggerData *trigger = (EventTriggerData *) fcinfo->context;
	GrantStmt *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by an event trigger");
	statement = (GrantStmt *) trigger->parsetree;
	if (IsA(statement, DropOwnedStmt))
		private_run("SELECT reorg_guard.follow_revoke(c) FROM reorg_guard.copied_grant c",
					NO_SQL_ARGS, NULL, NULL);
	if (!IsA(statement, GrantStmt) || statement->objtype != OBJECT_TABLE)
		PG_RETURN_VOID();

	if (!statement->is_grant)
		private_run(
			"SELECT reorg_guard.follow_revoked_writes($1, $2)",
			SQL_ARGS(objects_arg(statement, ACL_TARGET_OBJECT), roles_arg(statement)), NULL,
			NULL);
	if (strcmp(trigger->event, "ddl_command_start") == 0)
	{
		before_grant(statement, false);
		before_grant(statement, true);
	}
	else if (covers_select(statement, false) || covers_select(statement, true))
		private_run("SELECT reorg_guard.after_grant($1, $2, $3)",
					SQL_ARGS(objects_arg(statement, ACL_TARGET_OBJECT),
							 objects_arg(statement, ACL_TARGET_ALL_IN_SCHEMA),
							 bool_arg(statement->is_grant)),
					NULL, NULL);
	PG_RETURN_VOID();
}
