/*
 * api.c
 *	  Make and alter event tables.
 *
 * A request is a call's arguments by name, without those that are NULL. It is checked by
 * reading it as the worker will. The table itself is made or changed as the caller.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"
#include "dataset/api.h"
#include "dataset/factory_column.h"
#include "dataset/spec.h"
#include "dataset/watch_list.h"

/* A relation is given by its OID. Arguments with no default must not be NULL. */
Jsonb *
request_of(FunctionCallInfo fcinfo)
{
	HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	int required = PG_NARGS() - ((Form_pg_proc) GETSTRUCT(function))->pronargdefaults;
	SqlParams params = {0};
	char *members = "";
	Oid *types;
	char **names;
	char *modes;

	(void) get_func_arg_info(function, &types, &names, &modes);
	ReleaseSysCache(function);
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (i < required)
			require_arg(fcinfo, i, names[i]);
		if (!PG_ARGISNULL(i) && strcmp(names[i], "abi") != 0)
			members = psprintf(
				"%s%s'%s', %s", members, *members ? ", " : "", names[i],
				sql_param(&params, (SqlArg){types[i] == REGCLASSOID ? OIDOID : types[i],
											PG_GETARG_DATUM(i)}));
	}
	return spec_from_text(query_string(
		psprintf("SELECT pg_catalog.jsonb_build_object(%s)::pg_catalog.text", members),
		params.args, QUERY_WRITE));
}

static SqlArg
jsonb_arg(const Jsonb *value)
{
	return pointer_arg(JSONBOID, value);
}

static Columns
checked_columns(EventTable table, Jsonb *spec)
{
	List *names;
	ListCell *cell;

	table.dataset->read(&table, spec);
	names = table.columns.names;
	foreach (cell, names)
		if (column_place(names, lfirst(cell)) != foreach_current_index(cell))
			ereport(
				ERROR,
				(errcode(ERRCODE_DUPLICATE_COLUMN),
				 errmsg("two columns would be named \"%s\"", (char *) lfirst(cell)),
				 errhint(
					 "Ask for it once, or give an argument or an output another name.")));
	return table.columns;
}

static void
run_quietly(List *statements)
{
	int settings = NewGUCNestLevel();
	ListCell *cell;

	/* No warning about a guard or a view, which come next. */
	set_local("client_min_messages", "error");
	foreach (cell, statements)
		query_run(lfirst(cell), NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
	AtEOXact_GUC(true, settings);
}

/* The table of that name, if it was stopped or may exist. Otherwise a new one. */
static Oid
table_to_load(Jsonb *request, Columns columns)
{
	RangeVar *name = makeRangeVarFromNameList(
		textToQualifiedNameList(cstring_to_text(spec_string(request, "tbl"))));
	Oid schema = RangeVarGetCreationNamespace(name);
	Oid relid = get_relname_relid(name->relname, schema);

	if (OidIsValid(relid))
	{
		private_run("SELECT reorg_guard.check_resumable($1, $2, $3)",
					SQL_ARGS(oid_arg(relid), oid_arg(GetUserId()),
							 bool_arg(spec_flag(request, "if_not_exists"))),
					NULL, NULL);
		return relid;
	}
	run_quietly(create_table_sql(
		quote_qualified_identifier(get_namespace_name(schema), name->relname), columns));
	return get_relname_relid(name->relname, schema);
}

static AddressSet *
checked_list(Jsonb *request, const Dataset *dataset)
{
	if (!OidIsValid(spec_relation(request, "watch")))
		return NULL;
	check_watch_list(spec_relation(request, "watch"), dataset);
	return addresses_create();
}

Oid
load_table(const Dataset *dataset, Jsonb *request)
{
	EventTable table = {.dataset = dataset,
						.binary_hashes = spec_flag(request, "binary_hashes")};
	char *event = spec_string(request, "event");
	Oid source = spec_relation(request, "source");
	Columns columns;
	Oid relid;

	if (event != NULL)
		request =
			spec_with(request, "event", abi_event_declaration(abi_parse_event(event)));
	request = choose_factory_column(request, &table.factory_column);
	table.children = table.factory_column == NO_COLUMN ? NULL : addresses_create();
	table.list = checked_list(request, dataset);
	if (OidIsValid(source))
	{
		table.source = table_describe(source);
		require_reader(source, InvalidOid);
	}
	columns = checked_columns(table, request);

	/* The worker sees this, and waits a moment so that new tables start together. */
	LockRelationOid(store_oid(EVENT_TABLE_TABLE), RowExclusiveLock);
	relid = table_to_load(request, columns);
	private_run("SELECT reorg_guard.add_event_table($1, $2, $3, nullif($4, 0))",
				SQL_ARGS(oid_arg(relid), string_arg(dataset->kind), jsonb_arg(request),
						 int64_arg(table.factory_column + 1)),
				NULL, NULL);
	return relid;
}

SQL_FUNCTION(reorg_load_events);

/* The body of reorg_load_<kind>(). */
Datum
reorg_load_events(PG_FUNCTION_ARGS)
{
	const char *kind = get_func_name(fcinfo->flinfo->fn_oid) + strlen("reorg_load_");

	PG_RETURN_OID(load_table(dataset_of_kind(kind), request_of(fcinfo)));
}

static void
check_settings(const EventTable *table, Jsonb *request)
{
	char *other =
		private_string("SELECT min(key) FROM jsonb_object_keys($1 - 'tbl') key WHERE "
					   "strpos($2, ',' || key || ',') = 0",
					   SQL_ARGS(jsonb_arg(request), string_arg(table->dataset->settings)));

	if (other != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("a table of %s has no %s to alter", table->dataset->kind, other),
				 errhint("Leave it out.")));
	if (table->children != NULL && spec_member(request, "addresses") != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the table takes its contracts from a factory"),
						errhint("Load other contracts into another table.")));
	(void) spec_strings(request, "addresses");
	(void) spec_strings(request, "transaction_columns");
}

SQL_FUNCTION(reorg_alter_events);

/* Users' tables are locked first, since headers wait for whoever has the chain's lock. */
Datum
reorg_alter_events(PG_FUNCTION_ARGS)
{
	Jsonb *request = request_of(fcinfo);
	Oid relid = PG_GETARG_OID(0);
	EventTable table;
	Jsonb *spec;
	Columns columns;
	List *additions = NIL;
	ArrayBuildState *added = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	require_owner(relid);
	LockRelationOid(relid, ShareUpdateExclusiveLock);
	table = *table_describe(relid);
	check_settings(&table, request);
	(void) checked_list(request, table.dataset);
	spec = spec_from_text(private_string(
		"SELECT reorg_guard.altered_spec(reorg_guard.event_table_of($1), $2)::text",
		SQL_ARGS(oid_arg(relid), jsonb_arg(request))));
	table.list = spec_member(spec, "watch") ? addresses_create() : NULL;
	columns = checked_columns(table, spec);
	for (int i = list_length(table.columns.names); i < list_length(columns.names); i++)
	{
		additions = lappend(
			additions, psprintf("ALTER TABLE %s ADD %s %s", qualified_name(relid),
								quote_identifier(list_nth(columns.names, i)),
								format_type_be_qualified(list_nth_oid(columns.types, i))));
		accumArrayResult(added, CStringGetTextDatum(list_nth(columns.names, i)), false,
						 TEXTOID, NULL);
	}
	run_quietly(additions);
	private_run("SELECT reorg_guard.alter_event_table($1, $2, $3)",
				SQL_ARGS(oid_arg(relid), jsonb_arg(request), built_array_arg(added)), NULL,
				NULL);
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_event_signature);

/* reorg_guard.event_signature(declaration) */
Datum
reorg_guard_event_signature(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(
		abi_event_signature(abi_parse_event(text_to_cstring(PG_GETARG_TEXT_PP(0))))));
}
