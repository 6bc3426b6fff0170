/*
 * define.c
 *	  reorg_add_aggregate(): make the table, and the two relations that it is kept by.
 *
 * Its query, short of the grouping, is stored as a view. So PostgreSQL follows renames,
 * dumps it, and knows what it depends on. The other relation has what retention has taken.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "aggregate/measures.h"
#include "aggregate/shape.h"
#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"

enum
{
	ARG_TBL,
	ARG_QUERY,
	ARG_IF_NOT_EXISTS
};

static void
point_into_query(void *query)
{
	int position = geterrposition();

	if (position <= 0)
		return;
	errposition(0);
	internalerrposition(position);
	internalerrquery(query);
}

static Query *
parse_query(char *sql)
{
	ErrorContextCallback context = {error_context_stack, point_into_query, sql};
	Query *query;

	error_context_stack = &context;
	query = parse_aggregate_query(sql);
	error_context_stack = context.previous;
	return query;
}

static char *
type_sql(const Expr *value)
{
	Oid type = exprType((const Node *) value);
	Oid collation = exprCollation((const Node *) value);

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		refuse_query(psprintf("a value of type %s", format_type_be(type)),
					 "List a row's fields one by one, with no parentheses.");
	return psprintf(
		"%s%s%s",
		format_type_extended(type, exprTypmod((const Node *) value),
							 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
		OidIsValid(collation) ? " COLLATE " : "",
		OidIsValid(collation) ? generate_collation_name(collation) : "");
}

static void
run_sql(const char *sql)
{
	(void) query_run(sql, NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
}

static Oid
private_relation(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(PRIVATE_SCHEMA, false));
}

/* Its columns are c1, c2 and so on. With "like", the computed ones are generated. */
static char *
columns_sql(List *measures, Oid like)
{
	char *columns = "";
	ListCell *cell;

	foreach (cell, measures)
	{
		const Measure *measure = lfirst(cell);

		columns = psprintf("%s%sc%d %s", columns, *columns ? ", " : "", measure->place,
						   type_sql(measure->result));
		if (measure->input == NULL && OidIsValid(like))
			columns =
				psprintf("%s GENERATED ALWAYS AS (%s) STORED", columns,
						 deparse_expression((Node *) measure->result,
											deparse_context_for("t", like), false, false));
	}
	return columns;
}

static Oid
store_rows_view(const char *name, Query *query, List *measures, Expr *height)
{
	char *columns = "";
	Oid view;
	ListCell *cell;

	query->targetList = list_make1(makeTargetEntry(height, 1, "height", false));
	foreach (cell, measures)
	{
		const Measure *measure = lfirst(cell);

		if (measure->input != NULL)
			query->targetList =
				lappend(query->targetList,
						makeTargetEntry(copyObject(measure->input),
										(AttrNumber) (list_length(query->targetList) + 1),
										psprintf("c%d", measure->place), false));
	}
	query->hasAggs = false;
	query->groupClause = query->sortClause = NIL;
	foreach (cell, query->targetList)
		columns = psprintf("%s%sNULL::%s AS %s", columns, *columns ? ", " : "",
						   type_sql(((TargetEntry *) lfirst(cell))->expr),
						   ((TargetEntry *) lfirst(cell))->resname);
	run_sql(psprintf("CREATE VIEW " PRIVATE_SCHEMA ".%s AS SELECT %s", name, columns));
	view = private_relation(name);
	StoreViewQuery(view, query, true);
	CommandCounterIncrement();
	return view;
}

/* ALTER TABLE would set off every event trigger, for each column. */
static void
rename_column(RangeVar *table, char *old_name, char *new_name)
{
	(void) renameatt(
		&(RenameStmt){.relation = table, .subname = old_name, .newname = new_name});
	CommandCounterIncrement();
}

static Oid
create_table(char *name, Oid schema, List *measures, Oid retired)
{
	RangeVar *table = makeRangeVar(get_namespace_name(schema), name, -1);
	ListCell *cell;

	run_sql(psprintf("CREATE TABLE %s (%s)",
					 quote_qualified_identifier(table->schemaname, name),
					 columns_sql(measures, retired)));

	/* In two rounds, since the query may have a column c2. */
	for (int place = 1; place <= list_length(measures); place++)
		rename_column(table, psprintf("c%d", place), psprintf("reorg_guard %d", place));
	foreach (cell, measures)
	{
		const Measure *measure = lfirst(cell);

		Assert(measure->place == foreach_current_index(cell) + 1);
		if (measure->name != NULL)
			rename_column(table, psprintf("reorg_guard %d", measure->place), measure->name);
	}
	return get_relname_relid(name, schema);
}

static void
check_names(List *measures)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, measures)
	{
		char *name = ((Measure *) lfirst(cell))->name;

		if (name != NULL && list_member(names, makeString(name)))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("the query has two columns named \"%s\"", name),
							errhint("Give each its own name with AS.")));
		names = name ? lappend(names, makeString(name)) : names;
	}
}

static void
store_measures(int64 id, List *measures)
{
	ListCell *cell;

	foreach (cell, measures)
	{
		const Measure *measure = lfirst(cell);

		private_run("INSERT INTO reorg_guard.measure VALUES ($1, $2, nullif($3, 0), $4, "
					"$5, $6, $7)",
					SQL_ARGS(int64_arg(id), int64_arg(measure->place),
							 int64_arg(measure->counter), bool_arg(measure->name != NULL),
							 bool_arg(measure->is_witness), string_arg(measure->role),
							 string_arg(measure->ordering)),
					NULL, NULL);
	}
}

/*
 * In one order, and before the chain's lock, which is not held while their rows are read.
 */
static SqlArg
lock_sources(List *sources)
{
	ArrayBuildState *array = initArrayResult(REGCLASSOID, CurrentMemoryContext, false);
	ListCell *cell;

	list_sort(sources, list_oid_cmp);
	foreach (cell, sources)
	{
		require_reader(lfirst_oid(cell), InvalidOid);
		accumArrayResult(array, ObjectIdGetDatum(lfirst_oid(cell)), false, REGCLASSOID,
						 NULL);
	}
	private_run("SELECT reorg_guard.lock_sources($1)", SQL_ARGS(built_array_arg(array)),
				NULL, NULL);
	return built_array_arg(array);
}

SQL_FUNCTION(reorg_add_aggregate);

Datum
reorg_add_aggregate(PG_FUNCTION_ARGS)
{
	RangeVar *name;
	Query *query;
	List *sources = NIL;
	List *measures;
	Expr *height;
	SqlArg locked;
	Identity caller;
	char *sql;
	int64 id;
	Oid schema;
	Oid relid;
	Oid retired;
	Oid view;

	require_arg(fcinfo, ARG_TBL, "tbl");
	require_arg(fcinfo, ARG_QUERY, "query");
	name = makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(ARG_TBL)));
	schema = RangeVarGetCreationNamespace(name);
	relid = get_relname_relid(name->relname, schema);
	sql = text_to_cstring(PG_GETARG_TEXT_PP(ARG_QUERY));
	if (OidIsValid(relid))
	{
		private_run("SELECT reorg_guard.check_same_aggregate($1, $2, $3)",
					SQL_ARGS(oid_arg(relid), string_arg(sql),
							 bool_arg(!PG_ARGISNULL(ARG_IF_NOT_EXISTS) &&
									  PG_GETARG_BOOL(ARG_IF_NOT_EXISTS))),
					NULL, NULL);
		PG_RETURN_OID(relid);
	}
	query = parse_query(sql);
	height = expose_height(query, &sources);
	measures = measures_of(query, height);
	check_names(measures);
	locked = lock_sources(sources);

	id = private_int64("SELECT nextval('reorg_guard.guard_id_seq')", NO_SQL_ARGS);
	caller = become_extension_owner();
	run_sql(psprintf("CREATE TABLE " PRIVATE_SCHEMA ".retired_" INT64_FORMAT
					 " (%s, source_id bigint, height bigint, is_merged boolean)",
					 id, columns_sql(measures, InvalidOid)));
	retired = private_relation(psprintf("retired_" INT64_FORMAT, id));
	view = store_rows_view(psprintf("rows_" INT64_FORMAT, id), query, measures, height);
	resume_identity(caller);
	relid = create_table(name->relname, schema, measures, retired);

	store_measures(id, measures);
	private_run("SELECT reorg_guard.add_aggregate(ROW($1, $2::regclass, $3::regclass, "
				"$4::regclass, $5), $6)",
				SQL_ARGS(int64_arg(id), oid_arg(relid), oid_arg(view), oid_arg(retired),
						 string_arg(sql), locked),
				NULL, NULL);
	PG_RETURN_OID(relid);
}

SQL_FUNCTION(reorg_guard_drop_relation);

/* reorg_guard.drop_relation(relation), which sets off no event trigger. */
Datum
reorg_guard_drop_relation(PG_FUNCTION_ARGS)
{
	performDeletion(&(ObjectAddress){RelationRelationId, PG_GETARG_OID(0), 0},
					DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	PG_RETURN_VOID();
}
