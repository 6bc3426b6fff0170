/*
 * marks.c
 *	  Tell the rows of an event table apart by a hash of their key.
 *
 * A mark outlives its row, and must match that row when it is fetched again. So it is made
 * from the key's text, which stays when the user widens a column's type.
 *
 * In the SQL here, "t" is a stored row, and "w" a fetched one with columns c0, c1, etc.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/identity.h"
#include "base/query.h"
#include "base/result.h"
#include "dataset/marks.h"

bool
is_in_key(const EventTable *table, int place)
{
	return place == COLUMN_BLOCK_HASH || list_member_int(table->columns.key, place);
}

/* The places of the columns whose values may be a trigger's. */
Int64List
shaped_columns(int64 guard_id)
{
	return private_int64s("SELECT place FROM reorg_guard.shaped_columns($1)",
						  SQL_ARGS(int64_arg(guard_id)));
}

/* A fetched value. The user may have changed its column's type. */
char *
fetched_sql(const EventTable *table, int place)
{
	Oid relid = table->listing.table.relid;
	Oid type;
	int32 typmod;
	Oid collation;

	get_atttypetypmodcoll(relid, get_attnum(relid, list_nth(table->written, place)), &type,
						  &typmod, &collation);
	return psprintf(
		"w.c%d::%s", place,
		format_type_extended(type, typmod,
							 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

/* It gives NULL if a column of the key was dropped, or a trigger has changed one. */
char *
mark_sql(const EventTable *table, bool is_stored)
{
	Int64List shaped = shaped_columns(table->listing.table.guard_id);
	char *values = "";

	for (int i = 0; i < list_length(table->written); i++)
	{
		if (!is_in_key(table, i))
			continue;
		if (list_nth(table->written, i) == NULL || int64s_contain(shaped, i))
			return "NULL::pg_catalog.int8";
		values = psprintf("%s, %s::pg_catalog.text COLLATE pg_catalog.\"C\"", values,
						  is_stored ? psprintf("t.%s", key_column_name(table, i))
									: fetched_sql(table, i));
	}
	return psprintf("pg_catalog.hashtextextended(pg_catalog.concat_ws(' '%s), 0)", values);
}

/* For the SQL of mark_sql(), until the enclosing NewGUCNestLevel() ends. */
void
spell_keys_for_marks(void)
{
	set_local("bytea_output", "hex");
}

static void
return_row(TupleTableSlot *row, void *result)
{
	tuplestore_puttupleslot(((ReturnSetInfo *) result)->setResult, row);
}

SQL_FUNCTION(reorg_guard_marks);

/*
 * reorg_guard.marks(tbl, member, heights, command) returns the height and the mark of each
 * row that the member had before that command of this transaction. Either may be NULL, for
 * all heights and for now.
 */
Datum
reorg_guard_marks(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = result_begin(fcinfo);
	const EventTable *table = table_describe(PG_GETARG_OID(0));
	const Guard *guard = guard_by_id(table->listing.table.guard_id, LATEST);
	char *sql = psprintf("SELECT t.%1$s::pg_catalog.int8, %2$s FROM %3$s t"
						 " WHERE $1 IS NULL OR t.%1$s OPERATOR(pg_catalog.=) ANY ($1)",
						 quote_identifier(guard->height_column), mark_sql(table, true),
						 qualified_name(PG_GETARG_OID(1)));
	Identity caller = become_table_owner(PG_GETARG_OID(1));

	spell_keys_for_marks();
	PushCopiedSnapshot(GetLatestSnapshot());
	if (!PG_ARGISNULL(3))
		GetActiveSnapshot()->curcid = (CommandId) PG_GETARG_INT64(3);
	query_run(sql, SQL_ARGS((SqlArg){INT8ARRAYOID, PG_GETARG_DATUM(2), PG_ARGISNULL(2)}),
			  QUERY_READ, return_row, result);
	PopActiveSnapshot();
	resume_identity(caller);
	PG_RETURN_NULL();
}
