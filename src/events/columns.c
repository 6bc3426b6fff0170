/*
 * columns.c
 *	  The columns of an event table.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "base/query.h"
#include "events/columns.h"

#define UNDECODED "undecoded"

static const char *const log_columns[LOG_COLUMNS] = {
	[COLUMN_BLOCK_NUMBER] = "block_number",
	[COLUMN_BLOCK_HASH] = "block_hash",
	[COLUMN_BLOCK_TIME] = "block_time",
	[COLUMN_TRANSACTION_HASH] = "transaction_hash",
	[COLUMN_TRANSACTION_INDEX] = "transaction_index",
	[COLUMN_LOG_INDEX] = "log_index",
	[COLUMN_ADDRESS] = "address",
};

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

static bool
is_taken(List *names, const char *name)
{
	for (int i = 0; i < LOG_COLUMNS; i++)
		if (strcmp(log_columns[i], name) == 0)
			return true;
	return strcmp(name, UNDECODED) == 0 || SystemAttributeByName(name) != NULL ||
		   column_place(names, name) >= 0;
}

static char *
as_identifier(const char *name)
{
	return pnstrdup(name, pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 1));
}

/* The column of each argument. Those that can keep their own name choose first. */
List *
argument_columns(const AbiEvent *event)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, event->fields)
	{
		const AbiField *field = lfirst(cell);
		char *name = field->name ? as_identifier(field->name) : NULL;

		names = lappend(names, name && !is_taken(names, name) ? name : NULL);
	}
	foreach (cell, names)
	{
		int place = foreach_current_index(cell);
		const AbiField *field = list_nth(event->fields, place);
		char *name = field->name ? as_identifier(psprintf("arg_%s", field->name)) : NULL;

		if (lfirst(cell) != NULL)
			continue;
		if (name == NULL || is_taken(names, name))
			name = psprintf("arg_%d", place + 1);
		while (is_taken(names, name))
			name = psprintf("arg_%s", name);
		lfirst(cell) = name;
	}
	return names;
}

/* Those of a log, then one for each argument, and last "undecoded". */
Columns
event_columns(const AbiEvent *event, bool binary_hashes)
{
	Oid hash = binary_hashes ? BYTEAOID : TEXTOID;
	const Oid log_types[LOG_COLUMNS] = {
		[COLUMN_BLOCK_NUMBER] = INT8OID,
		[COLUMN_BLOCK_HASH] = hash,
		[COLUMN_BLOCK_TIME] = TIMESTAMPTZOID,
		[COLUMN_TRANSACTION_HASH] = hash,
		[COLUMN_TRANSACTION_INDEX] = INT8OID,
		[COLUMN_LOG_INDEX] = INT8OID,
		[COLUMN_ADDRESS] = hash,
	};
	Columns columns = {NIL, NIL};
	ListCell *cell;

	for (int i = 0; i < LOG_COLUMNS; i++)
	{
		columns.names = lappend(columns.names, pstrdup(log_columns[i]));
		columns.types = lappend_oid(columns.types, log_types[i]);
	}
	columns.names = lappend(list_concat(columns.names, argument_columns(event)), UNDECODED);
	foreach (cell, event->fields)
		columns.types =
			lappend_oid(columns.types, abi_column_type(lfirst(cell), binary_hashes));
	columns.types = lappend_oid(columns.types, JSONBOID);
	return columns;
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
written_columns(Oid relid)
{
	Names names = {CurrentMemoryContext, NIL};

	private_run("SELECT reorg_guard.written_columns($1)", SQL_ARGS(oid_arg(relid)),
				take_name, &names);
	return names.list;
}

/*
 * Some nodes number logs within their transaction, so the key has its hash. It needs no
 * block hash, since the table holds one block for each height, and so it is the height
 * index.
 */
char *
create_table_sql(const char *table, Columns columns)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE TABLE %s (", table);
	for (int i = 0; i < list_length(columns.names); i++)
		appendStringInfo(&sql, "%s %s%s, ", quote_identifier(list_nth(columns.names, i)),
						 format_type_be_qualified(list_nth_oid(columns.types, i)),
						 i < LOG_COLUMNS && i != COLUMN_BLOCK_TIME ? " NOT NULL" : "");
	appendStringInfoString(&sql,
						   "PRIMARY KEY (block_number, log_index, transaction_hash))");
	return sql.data;
}
