/*
 * columns.c
 *	  The columns of an event table.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "base/query.h"
#include "dataset/columns.h"

/* Of hashes, addresses and other bytes. */
Oid
type_of_hashes(bool binary_hashes)
{
	return binary_hashes ? BYTEAOID : TEXTOID;
}

/* The key needs no block hash, since a table holds one block for each height. */
Columns
block_columns(bool binary_hashes)
{
	Columns columns = {.key = list_make1_int(COLUMN_BLOCK_NUMBER)};

	columns_add(&columns, "block_number", INT8OID, true);
	columns_add(&columns, "block_hash", type_of_hashes(binary_hashes), true);
	columns_add(&columns, "block_time", TIMESTAMPTZOID, false);
	return columns;
}

void
columns_add(Columns *columns, const char *name, Oid type, bool is_required)
{
	if (is_required)
		columns->required = bms_add_member(columns->required, list_length(columns->names));
	columns->names = lappend(columns->names, pstrdup(name));
	columns->types = lappend_oid(columns->types, type);
}

/* NO_COLUMN if it is not among them. */
int
column_place(List *names, const char *name)
{
	ListCell *cell;

	foreach (cell, names)
		if (lfirst(cell) != NULL && strcmp(lfirst(cell), name) == 0)
			return foreach_current_index(cell);
	return NO_COLUMN;
}

typedef struct Names
{
	MemoryContext context;
	List *list;
} Names;

static void
take_name(TupleTableSlot *row, void *arg)
{
	Names *names = arg;
	MemoryContext caller = MemoryContextSwitchTo(names->context);

	names->list = lappend(
		names->list, row->tts_isnull[0] ? NULL : TextDatumGetCString(row->tts_values[0]));
	MemoryContextSwitchTo(caller);
}

/* What an event table now calls those columns, with NULL for each that it has dropped. */
List *
written_columns(int64 guard_id)
{
	Names names = {CurrentMemoryContext, NIL};

	private_run("SELECT reorg_guard.written_columns($1)", SQL_ARGS(int64_arg(guard_id)),
				take_name, &names);
	return names.list;
}

char *
as_identifier(const char *name)
{
	return pnstrdup(name, pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 1));
}

static char *
names_at(Columns columns, List *places)
{
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach (cell, places)
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
						 quote_identifier(list_nth(columns.names, lfirst_int(cell))));
	return names.data;
}

/* The statements. Its key is its index on the height too. */
List *
create_table_sql(const char *table, Columns columns)
{
	StringInfoData sql;
	List *statements;

	initStringInfo(&sql);
	for (int i = 0; i < list_length(columns.names); i++)
		appendStringInfo(&sql, "%s %s%s, ", quote_identifier(list_nth(columns.names, i)),
						 format_type_be_qualified(list_nth_oid(columns.types, i)),
						 bms_is_member(i, columns.required) ? " NOT NULL" : "");
	statements = list_make1(psprintf("CREATE TABLE %s (%sPRIMARY KEY (%s))", table,
									 sql.data, names_at(columns, columns.key)));
	if (columns.looked_up != NIL)
		statements = lappend(statements, psprintf("CREATE INDEX ON %s (%s)", table,
												  names_at(columns, columns.looked_up)));

	/* It makes the count in reorg_event_tables cheap. */
	if (column_place(columns.names, UNDECODED) != NO_COLUMN)
		statements = lappend(
			statements,
			psprintf("CREATE INDEX ON %s (block_number) WHERE undecoded IS NOT NULL",
					 table));
	return statements;
}
