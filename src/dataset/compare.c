/*
 * compare.c
 *	  Make a range of a table's heights equal the chain.
 *
 * Rows are matched by their key and their block's hash. One that the chain does not have is
 * archived and deleted. One with other values is archived and updated, so that columns of
 * the user's own stay. One that is lacking is inserted. Right rows are not touched.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/as_owner.h"
#include "base/identity.h"
#include "catalog/triggers.h"
#include "dataset/compare.h"
#include "dataset/insert.h"
#include "dataset/marks.h"
#include "dataset/surplus.h"
#include "dataset/triggers.h"
#include "retract/archive.h"
#include "watch/claims.h"

/* Of a stretch of heights. In its SQL, "t" is the table and "w" the wanted rows. */
typedef struct Comparison
{
	MemoryContext context;
	EventTable *table;
	Guard *guard;
	Mending how;	  /* with its own heights */
	Int64List shaped; /* the places of columns whose values may be a trigger's */
	Row *rows;
	int count;
	bool is_unconfirmed;
	bool has_removed;
	SqlParams params;

	const char *name;
	char *wanted;
	char *in_range;
	char *same_key;
	char *like_key; /* the same, as far as no trigger has changed it */
	char *differs;
	char *assignments;

	Int64List found;
} Comparison;

static char *
joined(char *list, const char *separator, char *item)
{
	return list ? psprintf("%s%s%s", list, separator, item) : item;
}

static bool
is_to_be_corrected(const Comparison *self, int place)
{
	if (self->how.only_adds)
		return self->table->filled_from > 0 && place >= self->table->filled_from;
	return !int64s_contain(self->shaped, place);
}

static void
compare_column(Comparison *self, int place, const char *name)
{
	const char *column = quote_identifier(name);
	char *value = fetched_sql(self->table, place);

	if (is_in_key(self->table, place))
	{
		char *is_same = psprintf("t.%s OPERATOR(pg_catalog.=) %s", column, value);

		self->same_key = joined(self->same_key, " AND ", is_same);
		self->like_key = joined(self->like_key, " AND ",
								int64s_contain(self->shaped, place) ? "true" : is_same);
		return;
	}
	if (!is_to_be_corrected(self, place))
		return;
	self->differs =
		joined(self->differs, " OR ",
			   psprintf("t.%s::pg_catalog.text IS DISTINCT FROM %s::pg_catalog.text",
						column, value));
	self->assignments = joined(self->assignments, ", ", psprintf("%s = %s", column, value));
}

static void
describe_sql(Comparison *self, const Datum *arrays)
{
	const EventTable *table = self->table;
	char *sources = NULL;
	char *names = NULL;
	ArrayBuildState *are_wanted = initArrayResult(BOOLOID, CurrentMemoryContext, false);

	for (int i = 0; i < self->count; i++)
		accumArrayResult(are_wanted, BoolGetDatum(!self->rows[i].is_stranger), false,
						 BOOLOID, NULL);
	for (int i = 0; i < list_length(table->columns.names); i++)
	{
		Oid type = get_array_type(type_in_array(list_nth_oid(table->columns.types, i)));

		sources = joined(sources, ", ",
						 psprintf("pg_catalog.unnest(%s)",
								  sql_param(&self->params, (SqlArg){type, arrays[i]})));
		names = joined(names, ", ", psprintf("c%d", i));
		if (list_nth(table->written, i) != NULL)
			compare_column(self, i, list_nth(table->written, i));
		else if (list_member_int(table->columns.key, i))
			(void) key_column_name(table, i);
	}
	self->wanted = psprintf(
		"ROWS FROM (%s, pg_catalog.unnest(%s)) WITH ORDINALITY w (%s, is_wanted, place)",
		sources, sql_param(&self->params, built_array_arg(are_wanted)), names);
	self->in_range = psprintf(
		"t.%1$s OPERATOR(pg_catalog.>=) %2$s AND t.%1$s OPERATOR(pg_catalog.<=) %3$s",
		quote_identifier(self->guard->height_column),
		sql_param(&self->params, int64_arg(self->how.from)),
		sql_param(&self->params, int64_arg(self->how.to)));
}

/* Statistics seldom know of the newest heights, and a large block would take minutes. */
static int
forbid_nested_loops(void)
{
	int level = NewGUCNestLevel();

	(void) set_config_option("enable_nestloop", "off", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
							 true, 0, false);
	return level;
}

static void
read_as_owner(const Comparison *self, const char *sql, RowCallback callback, void *arg)
{
	Identity caller = become_table_owner(self->guard->relid);
	int level = forbid_nested_loops();

	spell_keys_for_marks();
	query_run(sql, self->params.args, QUERY_WRITE, callback, arg);
	AtEOXact_GUC(true, level);
	resume_identity(caller);
}

static void
take_number(TupleTableSlot *row, void *arg)
{
	Comparison *self = arg;
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	int64s_append(&self->found, DatumGetInt64(row->tts_values[0]));
	MemoryContextSwitchTo(caller);
}

static Int64List
numbers_found(Comparison *self, const char *sql)
{
	self->found = (Int64List){0};
	read_as_owner(self, sql, take_number, self);
	return self->found;
}

/* The heights of the rows that meet a condition, which are about to be changed. */
static Int64List
heights_to_correct(Comparison *self, const char *condition)
{
	Int64List heights = numbers_found(
		self,
		psprintf(
			"SELECT DISTINCT t.%s::pg_catalog.int8 FROM %s t WHERE %s AND %s ORDER BY 1",
			quote_identifier(self->guard->height_column), self->name, self->in_range,
			condition));

	self->is_unconfirmed |= !self->how.confirms(heights, self->how.arg);
	if (self->is_unconfirmed)
		return (Int64List){0};
	if (heights.count > 0)
		private_run("SELECT reorg_guard.require_untied($1, $2)",
					SQL_ARGS(int64_arg(self->guard->id), int64_arg(heights.items[0])), NULL,
					NULL);
	return heights;
}

static void
remove_surplus(Comparison *self)
{
	char *is_surplus = psprintf(
		"NOT EXISTS (SELECT FROM %s WHERE %s) AND t.%s OPERATOR(pg_catalog.<>) ALL (%s)",
		self->wanted, self->same_key, quote_identifier(self->guard->height_column),
		sql_param(&self->params, int64s_arg(self->how.spared)));
	Int64List heights = heights_to_correct(self, is_surplus);
	char *places;
	int level;

	if (heights.count == 0)
		return;
	level = forbid_nested_loops();
	places = string_as_owner(
		self->guard->relid,
		psprintf("SELECT ARRAY(SELECT pg_catalog.concat(t.tableoid, t.ctid) FROM %s t"
				 " WHERE %s AND %s FOR UPDATE OF t)::pg_catalog.text",
				 self->name, self->in_range, is_surplus),
		self->params.args, QUERY_WRITE);
	AtEOXact_GUC(true, level);
	remove_rows(self->guard, heights, places);
	self->has_removed = true;
}

static char *
has_other_values(const Comparison *self)
{
	return psprintf("w.is_wanted AND %s AND (%s)", self->same_key, self->differs);
}

static void
set_values(const Comparison *self)
{
	int level = forbid_nested_loops();

	write_as_owner(list_make1_oid(self->guard->relid),
				   psprintf("UPDATE %s t SET %s FROM %s WHERE %s AND %s", self->name,
							self->assignments, self->wanted, self->in_range,
							has_other_values(self)),
				   self->params.args, NULL, NULL);
	AtEOXact_GUC(true, level);
}

static void
correct_values(Comparison *self)
{
	char *has_wrong = self->differs ? psprintf("EXISTS (SELECT FROM %s WHERE %s)",
											   self->wanted, has_other_values(self))
									: NULL;
	Archiver *archiver;

	if (has_wrong == NULL || heights_to_correct(self, has_wrong).count == 0)
		return;
	archiver = archiver_create(self->guard, reloading, NULL);
	read_as_owner(self,
				  psprintf("SELECT t.* FROM %s t WHERE %s AND %s FOR UPDATE OF t",
						   self->name, self->in_range, has_wrong),
				  archive_updated_row, archiver);
	(void) archiver_finish(archiver);
	set_values(self);
}

typedef struct Lacking
{
	Comparison *comparison;
	Rows rows;
	Int64List heights;
	Int64List marks;
} Lacking;

/* It has the place of a wanted row, and its mark. */
static void
take_lacking(TupleTableSlot *found, void *arg)
{
	Lacking *lacking = arg;
	Row row = lacking->comparison->rows[DatumGetInt64(found->tts_values[0]) - 1];
	MemoryContext caller = MemoryContextSwitchTo(lacking->comparison->context);

	rows_add(&lacking->rows, row);
	int64s_append(&lacking->heights, row.block->height);
	if (!found->tts_isnull[1])
		int64s_append(&lacking->marks, DatumGetInt64(found->tts_values[1]));
	MemoryContextSwitchTo(caller);
}

/* Rows that left the table in different ways, or were never in it, are inserted apart. */
static void
add_lacking(Comparison *self)
{
	Lacking found = {self};
	Int64List left_by;
	Rows lacking;

	read_as_owner(self,
				  psprintf("SELECT place, %s FROM %s WHERE is_wanted AND NOT EXISTS ("
						   "SELECT FROM %s t WHERE %s AND %s) ORDER BY 1",
						   mark_sql(self->table, false), self->wanted, self->name,
						   self->in_range, self->same_key),
				  take_lacking, &found);
	lacking = found.rows;
	if (lacking.count == 0)
		return;
	left_by = private_int64s("SELECT unnest(reorg_guard.how_rows_left($1, $2, $3))",
							 SQL_ARGS(int64_arg(self->guard->id), int64s_arg(found.heights),
									  int64s_arg(found.marks)));
	for (int first = 0, end = 0; first < lacking.count; first = end)
	{
		while (end < lacking.count && left_by.items[end] == left_by.items[first])
			end++;
		triggers_have_counted(left_by.items[first], true);
		insert_rows(lacking.rows + first, end - first,
					may_have_triggers(self->guard->relid));
		triggers_have_counted(NOT_COUNTED, false);
	}
}

/*
 * A right row whose key a trigger has changed looks false, and would be counted again. The
 * record is read anew, since the rows just added may be the first to show such a change.
 */
static void
require_unchanged_keys(const Comparison *self)
{
	Int64List shaped = shaped_columns(self->guard->id);

	for (int i = 0; i < shaped.count; i++)
		if (is_in_key(self->table, (int) shaped.items[i]))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("a trigger has changed %s, which tells rows apart, so "
								   "delete the rows that are to be reloaded",
								   key_column_name(self->table, (int) shaped.items[i]))));
}

/* Whether a row that seems to be lacking may be there under a changed key. */
static bool
has_lookalike(Comparison *self)
{
	return strcmp(self->like_key, self->same_key) != 0 &&
		   numbers_found(self,
						 psprintf("SELECT w.place FROM %s, %s t WHERE w.is_wanted AND %s"
								  " AND %s AND NOT (%s)",
								  self->wanted, self->name, self->in_range, self->like_key,
								  self->same_key))
				   .count > 0;
}

/* As many heights as one statement can take. It moves "rows" and "from" past them. */
static bool
mend_some(Comparison start, Row **rows, const Row *end, int64 *from)
{
	const Columns *columns = &start.table->columns;
	Datum *arrays = palloc(list_length(columns->names) * sizeof(Datum));
	Comparison *self = &start;

	self->rows = *rows;
	self->how.from = *from;
	if (*rows < end)
		*rows += rows_as_arrays(*rows, (int) (end - *rows), true, arrays);
	else
		for (int i = 0; i < list_length(columns->names); i++)
			arrays[i] = PointerGetDatum(
				construct_empty_array(type_in_array(list_nth_oid(columns->types, i))));
	self->count = (int) (*rows - self->rows);

	/* The rest of a block that was split would be taken for surplus. */
	Assert(*rows == end || (*rows)->block != (*rows - 1)->block);
	if (*rows < end)
		self->how.to = (*rows)->block->height - 1;
	*from = self->how.to + 1;

	describe_sql(self, arrays);
	triggers_note_table(self->guard->id);
	if (self->how.only_adds && has_lookalike(self))
		require_unchanged_keys(self);
	if (!self->how.only_adds)
	{
		remove_surplus(self);
		correct_values(self);
	}
	else if (self->differs != NULL && self->count > 0)
		set_values(self);
	if (!self->is_unconfirmed)
		add_lacking(self);
	if (self->has_removed)
		require_unchanged_keys(self);
	triggers_note_table(NO_GUARD);
	return !self->is_unconfirmed;
}

/*
 * "rows" are all that the chain has there. False if some heights are left as they are,
 * since they were not confirmed. The caller holds the lock of the table's loader.
 */
bool
mend_heights(EventTable *table, Rows rows, Mending mending)
{
	int64 from = mending.from;
	Guard *guard = guard_by_id(table->listing.table.guard_id, LATEST);
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard comparison", ALLOCSET_DEFAULT_SIZES);
	Comparison start = {context,
						table,
						guard,
						mending,
						shaped_columns(guard->id),
						.name = guard_table_name(guard)};
	MemoryContext caller = MemoryContextSwitchTo(context);
	Row *next = rows.rows;
	bool is_mended = true;

	/* It is no batch, so a trigger that writes a state table is refused. */
	claim_heights(guard->loader_id, from, mending.to);
	if (table->dataset->make_way != NULL)
		table->dataset->make_way(table, rows);
	while (from <= mending.to)
	{
		is_mended &=
			mend_some(start, &next, rows.count > 0 ? rows.rows + rows.count : next, &from);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	return is_mended;
}
