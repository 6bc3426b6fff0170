/*
 * api.c
 *	  reorg_load_events(): check what is asked for, and create the table as the caller.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"
#include "dataset/events.h"
#include "dataset/matching.h"

#define MOST_ADDRESSES 100000

enum
{
	ARG_TBL,
	ARG_CHAIN,
	ARG_EVENT,
	ARG_ADDRESSES,
	ARG_START_HEIGHT,
	ARG_MATCHING,
	ARG_FACTORY,
	ARG_FACTORY_COLUMN,
	ARG_LOADER,
	ARG_BINARY_HASHES,
	ARG_IF_NOT_EXISTS
};

static SqlArg
passed_arg(FunctionCallInfo fcinfo, int arg, Oid type)
{
	return (SqlArg){type, PG_GETARG_DATUM(arg), PG_ARGISNULL(arg)};
}

static char *
text_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	require_arg(fcinfo, arg, what);
	return text_to_cstring(PG_GETARG_TEXT_PP(arg));
}

static void
check_addresses(ArrayType *addresses)
{
	int count = ArrayGetNItems(ARR_NDIM(addresses), ARR_DIMS(addresses));
	ArrayIterator elements = array_create_iterator(addresses, 0, NULL);
	uint8 bytes[ABI_ADDRESS_BYTES];
	Datum value;
	bool isnull;

	if (count == 0 || array_contains_nulls(addresses))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("addresses %s", count > 0 ? "holds a NULL" : "is empty"),
				 errhint("List the contracts, or leave it out to load those of any.")));
	if (count > MOST_ADDRESSES)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			 errmsg("addresses lists %d contracts, and may list %d", count, MOST_ADDRESSES),
			 errhint("Keep so long a watch list in a table of your own: leave addresses "
					 "out, and join to it. Or take the contracts from a factory.")));
	while (array_iterate(elements, &value, &isnull))
		parse_address(VARDATA_ANY(DatumGetPointer(value)),
					  VARSIZE_ANY_EXHDR(DatumGetPointer(value)), bytes);
}

/*
 * The place of the factory's column that has the children. NO_COLUMN if there is no
 * factory.
 */
static int
factory_column_arg(FunctionCallInfo fcinfo)
{
	char *named = PG_ARGISNULL(ARG_FACTORY_COLUMN)
					  ? NULL
					  : NameStr(*PG_GETARG_NAME(ARG_FACTORY_COLUMN));
	const AbiEvent *event;
	List *columns;
	List *fitting = NIL;
	StringInfoData choices;
	ListCell *cell;

	if (PG_ARGISNULL(ARG_FACTORY) ? named != NULL : !PG_ARGISNULL(ARG_ADDRESSES))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg(named && PG_ARGISNULL(ARG_FACTORY)
								   ? "factory_column is given, and no factory"
								   : "both addresses and a factory are given"),
						errhint("Give either addresses, or a factory and its column.")));
	if (PG_ARGISNULL(ARG_FACTORY))
		return NO_COLUMN;

	event = abi_parse_event(
		private_string("SELECT spec ->> 'event' FROM reorg_guard.event_table_of($1)",
					   SQL_ARGS(oid_arg(PG_GETARG_OID(ARG_FACTORY)))));
	require_reader(PG_GETARG_OID(ARG_FACTORY), InvalidOid);
	columns =
		written_columns(private_int64("SELECT guard_id FROM reorg_guard.event_table_of($1)",
									  SQL_ARGS(oid_arg(PG_GETARG_OID(ARG_FACTORY)))));
	foreach (cell, event->fields)
	{
		char *name = list_nth(columns, LOG_COLUMNS + foreach_current_index(cell));

		if (((AbiField *) lfirst(cell))->type->kind == ABI_ADDRESS && name != NULL)
			fitting = lappend(fitting, name);
	}
	if (named == NULL && list_length(fitting) == 1)
		named = linitial(fitting);
	if (list_nth(columns, COLUMN_ADDRESS) != NULL)
		fitting = lappend(fitting, list_nth(columns, COLUMN_ADDRESS));
	if (named != NULL && column_place(fitting, named) != NO_COLUMN)
		return column_place(columns, named);

	initStringInfo(&choices);
	foreach (cell, fitting)
		appendStringInfo(&choices, "%s'%s'", choices.len > 0 ? ", " : "",
						 (char *) lfirst(cell));
	ereport(ERROR,
			(errcode(named ? ERRCODE_UNDEFINED_COLUMN : ERRCODE_AMBIGUOUS_COLUMN),
			 named ? errmsg("the factory has no column \"%s\" of addresses", named)
				   : errmsg("cannot tell which of the factory's columns has its children"),
			 errhint("Pass factory_column, as one of %s.", choices.data)));
}

static void
create_table(const char *table, Columns columns)
{
	int settings = NewGUCNestLevel();

	/* No warning that it has a dropped table's name and no guard: that comes next. */
	set_local("client_min_messages", "error");
	query_run(create_table_sql(table, columns), NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);

	/* It makes the count in reorg_event_tables cheap. */
	query_run(
		psprintf("CREATE INDEX ON %s (block_number) WHERE undecoded IS NOT NULL", table),
		NO_SQL_ARGS, QUERY_WRITE, NULL, NULL);
	AtEOXact_GUC(true, settings);
}

/* The table of that name, if it was stopped or may exist. Otherwise a new one. */
static Oid
table_to_load(FunctionCallInfo fcinfo, Columns columns)
{
	RangeVar *name = makeRangeVarFromNameList(
		textToQualifiedNameList(cstring_to_text(text_arg(fcinfo, ARG_TBL, "tbl"))));
	Oid schema = RangeVarGetCreationNamespace(name);
	Oid relid = get_relname_relid(name->relname, schema);
	char *table = quote_qualified_identifier(get_namespace_name(schema), name->relname);

	if (OidIsValid(relid))
	{
		private_run("SELECT reorg_guard.check_resumable($1, $2, $3)",
					SQL_ARGS(oid_arg(relid), oid_arg(GetUserId()),
							 passed_arg(fcinfo, ARG_IF_NOT_EXISTS, BOOLOID)),
					NULL, NULL);
		return relid;
	}
	create_table(table, columns);
	return get_relname_relid(name->relname, schema);
}

SQL_FUNCTION(reorg_load_events);

Datum
reorg_load_events(PG_FUNCTION_ARGS)
{
	char *chain = name_arg(fcinfo, ARG_CHAIN, "chain");
	AbiEvent *event = abi_parse_event(text_arg(fcinfo, ARG_EVENT, "event"));
	int factory_column = factory_column_arg(fcinfo);
	bool binary_hashes =
		!PG_ARGISNULL(ARG_BINARY_HASHES) && PG_GETARG_BOOL(ARG_BINARY_HASHES);
	Oid relid;

	if (!PG_ARGISNULL(ARG_ADDRESSES))
		check_addresses(PG_GETARG_ARRAYTYPE_P(ARG_ADDRESSES));
	(void) event_filter(
		event, PG_ARGISNULL(ARG_MATCHING) ? NULL : PG_GETARG_JSONB_P(ARG_MATCHING));

	/* The worker sees this, and waits a moment so that new tables start together. */
	LockRelationOid(store_oid(EVENT_TABLE_TABLE), RowExclusiveLock);
	relid = table_to_load(fcinfo, event_columns(event, binary_hashes));

	private_run(
		"SELECT reorg_guard.add_event_table($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
		SQL_ARGS(oid_arg(relid), string_arg(chain),
				 string_arg(abi_event_declaration(event)),
				 passed_arg(fcinfo, ARG_ADDRESSES, TEXTARRAYOID),
				 passed_arg(fcinfo, ARG_START_HEIGHT, INT8OID),
				 passed_arg(fcinfo, ARG_MATCHING, JSONBOID),
				 passed_arg(fcinfo, ARG_FACTORY, REGCLASSOID),
				 (SqlArg){INT8OID, Int64GetDatum(factory_column + 1),
						  factory_column == NO_COLUMN},
				 passed_arg(fcinfo, ARG_LOADER, TEXTOID),
				 passed_arg(fcinfo, ARG_BINARY_HASHES, BOOLOID)),
		NULL, NULL);
	PG_RETURN_OID(relid);
}
