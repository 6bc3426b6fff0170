/*
 * view_dependents.c
 *	  What would keep one of our views from being dropped, and made anew.
 *
 * Callers hold the view's AccessExclusiveLock.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "rewrite/rewriteSupport.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/query.h"
#include "image/view_dependents.h"

/* A view depends on things through its rule, and cannot lose that. */
static ObjectAddress
dependent_object(const FormData_pg_depend *dependency)
{
	ObjectAddress object = {dependency->classid, dependency->objid, dependency->objsubid};
	Relation catalog;
	HeapTuple tuple;

	if (object.classId != RewriteRelationId)
		return object;
	catalog = table_open(RewriteRelationId, AccessShareLock);
	tuple = get_catalog_object_by_oid(catalog, Anum_pg_rewrite_oid, object.objectId);
	if (HeapTupleIsValid(tuple))
	{
		Form_pg_rewrite rule = (Form_pg_rewrite) GETSTRUCT(tuple);

		if (strcmp(NameStr(rule->rulename), ViewSelectRuleName) == 0)
			ObjectAddressSet(object, RelationRelationId, rule->ev_class);
	}
	table_close(catalog, AccessShareLock);
	return object;
}

static bool
find_dependent_of(Oid class, Oid id, Oid view, ObjectAddress *dependent)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	bool found = false;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(class));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(id));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);
	while (!found && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		if (dependency->deptype != DEPENDENCY_NORMAL)
			continue;
		*dependent = dependent_object(dependency);
		found = dependent->classId != RelationRelationId || dependent->objectId != view;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Something that would keep DROP VIEW from working. SQL might read an old snapshot. */
static bool
find_dependent(Oid view, ObjectAddress *dependent)
{
	Oid row_type = get_rel_type_id(view);

	return find_dependent_of(RelationRelationId, view, view, dependent) ||
		   find_dependent_of(TypeRelationId, row_type, view, dependent) ||
		   find_dependent_of(TypeRelationId, get_array_type(row_type), view, dependent);
}

bool
view_has_dependents(Oid view)
{
	ObjectAddress dependent;

	return find_dependent(view, &dependent);
}

void
view_refuse_dependents(Oid view, int sqlstate)
{
	ObjectAddress dependent;

	if (find_dependent(view, &dependent))
		ereport(ERROR,
				(errcode(sqlstate),
				 errmsg("cannot change the columns of view %s because %s depends on it",
						qualified_name(view), getObjectDescription(&dependent, false)),
				 errdetail("reorg_guard gives that view the columns of its table."),
				 errhint("Drop %s first, and create it again afterwards.",
						 getObjectDescription(&dependent, false))));
}

void
view_drop_dependents(Oid view)
{
	ObjectAddress dependent;

	while (find_dependent(view, &dependent))
	{
		ereport(NOTICE,
				(errmsg("drop cascades to %s", getObjectDescription(&dependent, false))));
		performDeletion(&dependent, DROP_CASCADE, 0);
		CommandCounterIncrement();
	}
}
