/*
 * version.c
 *	  Which release made this database's schema.
 *
 * A package replaces the library at once, and each database's schema only when it
 * is updated. Until then the views of guarded tables read right, and every change is
 * refused. Readers go by the shape of the tables, and never by a release's number.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "base/invalidation.h"
#include "base/query.h"
#include "base/version.h"

typedef enum SchemaVersion
{
	SCHEMA_UNKNOWN,
	SCHEMA_OLDER,
	SCHEMA_CURRENT,
	SCHEMA_NEWER
} SchemaVersion;

static SchemaVersion cached_version = SCHEMA_UNKNOWN;

/* pg_extension sends no invalidations, but every update replaces our views. */
static void
forget_version(Datum arg, Oid relid)
{
	cached_version = SCHEMA_UNKNOWN;
}

void
version_init(void)
{
	on_relation_change(forget_version);
}

bool
schema_is_installed(void)
{
	return OidIsValid(get_extension_oid("reorg_guard", true));
}

static SchemaVersion
read_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	SchemaVersion version = SCHEMA_UNKNOWN;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("reorg_guard"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		bool isnull;
		char *name = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion,
													  RelationGetDescr(catalog), &isnull));
		int order = strverscmp(name, LIBRARY_VERSION);

		version = order == 0 ? SCHEMA_CURRENT : order < 0 ? SCHEMA_OLDER : SCHEMA_NEWER;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

static SchemaVersion
schema_version(void)
{
	if (unlikely(cached_version == SCHEMA_UNKNOWN))
		cached_version = read_version();
	return cached_version;
}

bool
schema_is_current(void)
{
	return schema_version() == SCHEMA_CURRENT;
}

void
require_readable_schema(void)
{
	if (schema_version() == SCHEMA_NEWER)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension reorg_guard is newer than its loaded library, %s",
							   LIBRARY_VERSION),
						errhint("Install the newer package, and restart the server.")));
}

void
require_current_schema(void)
{
	require_readable_schema();
	if (schema_version() == SCHEMA_OLDER)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("extension reorg_guard must be updated to %s", LIBRARY_VERSION),
				 errdetail("Until then its views can be read, and nothing can be changed."),
				 errhint("%s;", UPDATE_STATEMENT)));
}

SQL_FUNCTION(reorg_guard_outside_extension);

/*
 * reorg_guard.outside_extension(statement), for an update script. It could not otherwise
 * replace a view that is not the extension's, and pg_dump would leave out its grants.
 */
Datum
reorg_guard_outside_extension(PG_FUNCTION_ARGS)
{
	bool was_creating = creating_extension;

	creating_extension = false;
	PG_TRY();
	{
		query_run(text_to_cstring(PG_GETARG_TEXT_PP(0)), NO_SQL_ARGS, QUERY_WRITE, NULL,
				  NULL);
	}
	PG_FINALLY();
	{
		creating_extension = was_creating;
	}
	PG_END_TRY();
	PG_RETURN_VOID();
}
