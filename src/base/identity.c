/*
 * identity.c
 *	  Every change of identity that the extension makes.
 *
 * Whatever touches a user's table runs as that table's owner, in a
 * security-restricted operation: the table's triggers, defaults and index
 * expressions then gain nothing from being reached through a superuser's call
 * or the worker. The extension's owner only ever touches the extension's tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"

static Oid
relation_owner(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", relid)));
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Change a setting until the enclosing NewGUCNestLevel() ends. */
void
set_local(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
							 0, false);
}

static Identity
become(Oid user, int flags, const char *search_path)
{
	Identity previous;

	GetUserIdAndSecContext(&previous.user, &previous.security_context);
	SetUserIdAndSecContext(user, previous.security_context | SECURITY_LOCAL_USERID_CHANGE |
									 flags);
	previous.guc_level = NewGUCNestLevel();
	set_local("search_path", search_path);
	set_local("jit", "off");
	return previous;
}

Identity
become_extension_owner(void)
{
	return become(relation_owner(store_oid(CHAIN_TABLE)), 0, "pg_catalog, pg_temp");
}

/*
 * Our own statements qualify every name. The path is for the owner's triggers,
 * which often do not, and it is fixed so that the caller cannot steer them.
 * Forced row security would hide orphans from the DELETE.
 */
Identity
become_table_owner(Oid relid)
{
	Oid owner = relation_owner(relid);
	const char *schema = quote_identifier(get_namespace_name(get_rel_namespace(relid)));

	return become(owner, SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS,
				  psprintf("pg_catalog, %s, public, pg_temp", schema));
}

void
resume_identity(Identity previous)
{
	AtEOXact_GUC(false, previous.guc_level);
	SetUserIdAndSecContext(previous.user, previous.security_context);
}

/* A trigger that a retraction fires must not move the chain under it. */
void
prevent_reentry(void)
{
	if (InSecurityRestrictedOperation())
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("cannot change a chain within a retraction or another "
						"security-restricted operation"),
				 errhint("Make this call from the loader, not from a DELETE trigger.")));
}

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
 * Run "action" in a subtransaction, and return its error if it has one. Errors
 * that are about the whole transaction are not caught.
 */
ErrorData *
attempt(void (*action)(void *arg), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner resources = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		action(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = resources;

	if (error != NULL &&
		(error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
		 ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK))
		ReThrowError(error);
	return error;
}

static Oid
lock_table_arg(FunctionCallInfo fcinfo)
{
	require_arg(fcinfo, 0, "tbl");
	LockRelationOid(PG_GETARG_OID(0), AccessShareLock);
	(void) relation_owner(PG_GETARG_OID(0));
	return PG_GETARG_OID(0);
}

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
	PG_TRY();
	{
		result = FunctionCallInvoke(fcinfo);
	}
	PG_FINALLY();
	{
		fcinfo->flinfo = gate;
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
