/*
 * view_columns.c
 *	  Take away a view's columns, so that CREATE OR REPLACE VIEW can give it others.
 *
 * No command does this. A view made anew would have another OID, and storing that in its
 * guard could deadlock with a reorg that holds the guard's row and waits for the table. The
 * same view also keeps its name, owner, grants, options and comment with no help.
 *
 * Callers hold the view's AccessExclusiveLock.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "commands/comment.h"
#include "commands/tablecmds.h"
#include "rewrite/rewriteSupport.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/identity.h"
#include "base/query.h"
#include "image/view_columns.h"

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

static HeapTuple
column_tuple(Oid view, AttrNumber column)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(view, column);

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for attribute %d of relation %u", column, view);
	return tuple;
}

static ColumnExtras *
read_extras(Oid view, AttrNumber column)
{
	ColumnExtras *extras = palloc(sizeof(ColumnExtras));
	HeapTuple tuple = column_tuple(view, column);
	bool isnull;
	Datum grants = SysCacheGetAttr(ATTNUM, tuple, Anum_pg_attribute_attacl, &isnull);

	extras->grants = isnull ? NULL : DatumGetAclPCopy(grants);
	extras->comment = GetComment(view, RelationRelationId, column);
	return extras;
}

/*
 * Returns the ColumnExtras of each column. The caller must replace the view's query before
 * anything reads it.
 */
List *
view_remove_columns(Oid view)
{
	Relation relation = relation_open(view, NoLock);
	int width = RelationGetNumberOfAttributes(relation);
	List *extras = NIL;
	Relation catalog;
	HeapTuple tuple;

	/* Whatever knows the columns by their numbers would read them as the wrong types. */
	CheckTableNotInUse(relation, "ALTER TABLE");
	view_refuse_dependents(view, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST);
	relation_close(relation, NoLock);

	for (int number = 1; number <= width; number++)
	{
		ObjectAddress column = {RelationRelationId, view, number};

		extras = lappend(extras, read_extras(view, (AttrNumber) number));
		performDeletion(&column, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	}

	/* That only marked them as dropped, which a view's columns cannot be. */
	DeleteAttributeTuples(view);
	catalog = table_open(RelationRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(view));
	((Form_pg_class) GETSTRUCT(tuple))->relnatts = 0;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	return extras;
}

/* GRANT would forget who gave each right, and so who can take it back. */
static void
restore_grants(Oid view, AttrNumber column, Acl *grants)
{
	Relation catalog = table_open(AttributeRelationId, RowExclusiveLock);
	int field = Anum_pg_attribute_attacl;
	Datum value = PointerGetDatum(grants);
	bool isnull = false;
	HeapTuple tuple = heap_modify_tuple_by_cols(
		column_tuple(view, column), RelationGetDescr(catalog), 1, &field, &value, &isnull);
	Oid *roles;
	int count = aclmembers(grants, &roles);

	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	updateAclDependencies(RelationRelationId, view, column, relation_owner(view), 0, NULL,
						  count, roles);
	table_close(catalog, RowExclusiveLock);
}

/* For a column that is new, and has none. */
void
view_restore_extras(Oid view, AttrNumber column, const ColumnExtras *extras)
{
	if (extras->grants != NULL)
		restore_grants(view, column, extras->grants);
	if (extras->comment != NULL)
		CreateComments(view, RelationRelationId, column, extras->comment);
	CommandCounterIncrement();
}
