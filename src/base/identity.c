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

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/identity.h"
#include "base/query.h"

/* Whose owner we are. An error leaves it stale, and ends the restricted operation. */
static Oid touched_table = InvalidOid;

Oid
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
become(Oid user, int flags, const char *search_path, Oid table)
{
	Identity previous = {.table = table_being_touched()};

	GetUserIdAndSecContext(&previous.user, &previous.security_context);
	SetUserIdAndSecContext(user, previous.security_context | SECURITY_LOCAL_USERID_CHANGE |
									 flags);
	previous.guc_level = NewGUCNestLevel();
	set_local("search_path", search_path);
	set_local("jit", "off");
	touched_table = table;
	return previous;
}

Identity
become_extension_owner(void)
{
	return become(relation_owner(store_oid(CHAIN_TABLE)), 0, "pg_catalog, pg_temp",
				  InvalidOid);
}

Identity
become_role(Oid role)
{
	return become(role, SECURITY_RESTRICTED_OPERATION, "pg_catalog, pg_temp", InvalidOid);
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
				  psprintf("pg_catalog, %s, public, pg_temp", schema), relid);
}

void
resume_identity(Identity previous)
{
	AtEOXact_GUC(false, previous.guc_level);
	SetUserIdAndSecContext(previous.user, previous.security_context);
	touched_table = previous.table;
}

/* InvalidOid unless we have become a table's owner. */
Oid
table_being_touched(void)
{
	return InSecurityRestrictedOperation() ? touched_table : InvalidOid;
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
