/*
 * gate.c
 *	  Check a caller's rights on a table, and then act with the extension's.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/gate.h"
#include "base/identity.h"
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
	Oid relid = lock_table_arg(fcinfo);

	if (!owns_relation(relid, GetUserId()))
		refuse(relid, ACLCHECK_NOT_OWNER);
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
