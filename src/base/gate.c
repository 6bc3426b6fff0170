/*
 * gate.c
 *	  Check a caller's rights on a table, and then act with the extension's.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"

static void
refuse(Oid relid, AclResult result)
{
	aclcheck_error(result, get_relkind_objtype(get_rel_relkind(relid)),
				   get_rel_name(relid));
}

static bool
may_select(Oid relid)
{
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
}

/* Rows that come from the archive or the undo log cannot be put through policies. */
void
require_reader(Oid relid, Oid or_view)
{
	if (!may_select(relid) && !OidIsValid(or_view))
		refuse(relid, ACLCHECK_NO_PRIV);
	if (!may_select(relid) && !may_select(or_view))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for view %s", get_rel_name(or_view)),
						errhint("Readers of a state table's view need SELECT on all of it, "
								"even when they read it through another view.")));
	if (check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("this would bypass row security on table \"%s\"",
							   get_rel_name(relid)),
						errhint("Use a role to which the table's policies do not apply.")));
}

/*
 * Whether the session's role may read all of a table, whoever we are acting as. With
 * InvalidOid, of every table. A table owner's code, which we run restricted, gets no part
 * of that right.
 */
bool
session_may_read(Oid relid)
{
	Oid role = GetOuterUserId();
	bool is_missing = false;

	if (InSecurityRestrictedOperation())
		return false;
	if (!OidIsValid(relid))
		return has_privs_of_role(role, ROLE_PG_READ_ALL_DATA);
	return pg_class_aclcheck_ext(relid, role, ACL_SELECT, &is_missing) == ACLCHECK_OK &&
		   !is_missing && check_enable_rls(relid, role, true) != RLS_ENABLED;
}

SQL_FUNCTION(reorg_guard_session_may_read);

Datum
reorg_guard_session_may_read(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(session_may_read(PG_GETARG_OID(0)));
}

/* An error may quote a row of the table, or of one that a retraction reaches from it. */
static bool
may_see_errors(Oid relid)
{
	return session_may_read(relid) &&
		   (!OidIsValid(relid) ||
			private_int64("SELECT count(*) FROM reorg_guard.referring_tables($1) t"
						  " WHERE NOT reorg_guard.session_may_read(t)",
						  SQL_ARGS(oid_arg(relid))) == 0);
}

const char *
error_for_reader(const char *error, Oid relid)
{
	return may_see_errors(relid)
			   ? error
			   : "an error whose text is only for those who may read the table";
}

SQL_FUNCTION(reorg_guard_error_for_reader);

/* reorg_guard.error_for_reader(error, tbl [, other]): readers of either table get it. */
Datum
reorg_guard_error_for_reader(PG_FUNCTION_ARGS)
{
	Oid relid = PG_ARGISNULL(1) ? InvalidOid : PG_GETARG_OID(1);

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	if (!PG_ARGISNULL(2) && may_see_errors(PG_GETARG_OID(2)))
		relid = PG_GETARG_OID(2);
	PG_RETURN_TEXT_P(
		cstring_to_text(error_for_reader(text_to_cstring(PG_GETARG_TEXT_PP(0)), relid)));
}

void
require_owner(Oid relid)
{
	(void) relation_owner(relid);
	if (!owns_relation(relid, GetUserId()))
		refuse(relid, ACLCHECK_NOT_OWNER);
}

static Oid
lock_table_arg(FunctionCallInfo fcinfo)
{
	require_arg(fcinfo, 0, "tbl");
	LockRelationOid(PG_GETARG_OID(0), AccessShareLock);
	(void) relation_owner(PG_GETARG_OID(0));
	return PG_GETARG_OID(0);
}

/* Whoever called the gate that we are in. */
static Oid gate_caller = InvalidOid;

/*
 * Call reorg_guard.f() on behalf of reorg_f(), as the extension's owner. SECURITY
 * DEFINER would do that too, but leaves no way to learn who is calling.
 */
Datum
call_private_twin(FunctionCallInfo fcinfo)
{
	FmgrInfo *gate = fcinfo->flinfo;
	char *name = get_func_name(gate->fn_oid) + strlen("reorg_");
	Identity caller = become_extension_owner();
	Oid outer_caller = gate_caller;
	FmgrInfo twin;
	Oid *types;
	int nargs;
	Datum result;

	get_func_signature(gate->fn_oid, &types, &nargs);
	fmgr_info(LookupFuncName(list_make2(makeString(PRIVATE_SCHEMA), makeString(name)),
							 nargs, types, false),
			  &twin);
	twin.fn_expr = gate->fn_expr;

	fcinfo->flinfo = &twin;
	gate_caller = caller.user;
	PG_TRY();
	{
		result = FunctionCallInvoke(fcinfo);
	}
	PG_FINALLY();
	{
		fcinfo->flinfo = gate;
		gate_caller = outer_caller;
	}
	PG_END_TRY();

	resume_identity(caller);
	return result;
}

SQL_FUNCTION(reorg_guard_owner_gate);

/* The body of each function that only the owner of its first argument may call. */
Datum
reorg_guard_owner_gate(PG_FUNCTION_ARGS)
{
	require_owner(lock_table_arg(fcinfo));
	return call_private_twin(fcinfo);
}

SQL_FUNCTION(reorg_guard_reader_gate);

/* The body of each function that only readers of its first argument may call. */
Datum
reorg_guard_reader_gate(PG_FUNCTION_ARGS)
{
	require_reader(lock_table_arg(fcinfo), InvalidOid);
	return call_private_twin(fcinfo);
}

SQL_FUNCTION(reorg_guard_caller);

/* reorg_guard.caller(): on whose behalf a private twin runs. */
Datum
reorg_guard_caller(PG_FUNCTION_ARGS)
{
	if (!OidIsValid(gate_caller))
		elog(ERROR, "not called through a gate");
	PG_RETURN_OID(gate_caller);
}

SQL_FUNCTION(reorg_guard_open_gate);

/* The body of each function that checks the rights of reorg_guard.caller() itself. */
Datum
reorg_guard_open_gate(PG_FUNCTION_ARGS)
{
	return call_private_twin(fcinfo);
}
