/*
 * delete.c
 *	  Delete selected rows, so that all of them reach the archive.
 *
 * Each DELETE returns its rows to the archiver, so what is archived is exactly what was
 * deleted. Its conditions are constants: a height range, and where other rows must stay,
 * the hashes as a survey found them spelled. That uses an index on the height, and reaches
 * a shard as one statement. It fails rather than take more than that, through a cascade,
 * or less, through a trigger or an old snapshot. Rows that a key sets to NULL are archived
 * as they were.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/tuptable.h"
#include "storage/sinval.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "base/as_owner.h"
#include "base/identity.h"
#include "catalog/triggers.h"
#include "retract/archive.h"
#include "retract/delete.h"
#include "watch/writes.h"

#define BLOCKS_PER_DELETE 20000

/* One table's share of a statement. */
typedef struct Part
{
	Selection *selection;
	GuardSql sql;
	char *joined;	 /* the condition, on the table with any ancestors */
	char *condition; /* on the table alone */
	Archiver *archiver;
	TupleTableSlot *slot; /* for its rows, in a joint statement */
} Part;

typedef struct Statement
{
	List *parts;
	SqlParams params;
} Statement;

static Int64List
heights_of(List *ascending_blocks)
{
	Int64List heights = {0};
	ListCell *cell;

	foreach (cell, ascending_blocks)
		int64s_append_new(&heights, ((FoundBlock *) lfirst(cell))->height);
	return heights;
}

/* Matches each of these blocks' hashes at each of their heights. */
static char *
any_of_blocks(const GuardSql *sql, List *blocks, SqlParams *params)
{
	Oid type = sql->hash_type == VARCHAROID ? TEXTOID : sql->hash_type;
	char *heights = height_condition(sql, height_list(heights_of(blocks)), params);
	ArrayBuildState *hashes = initArrayResult(type, CurrentMemoryContext, false);
	Spelling last = {0};
	ListCell *cell;

	foreach (cell, blocks)
	{
		Spelling hash = ((FoundBlock *) lfirst(cell))->spelling;

		if (!spellings_equal(hash, last))
			accumArrayResult(
				hashes, PointerGetDatum(cstring_to_text_with_len(hash.data, hash.length)),
				false, type, NULL);
		last = hash;
	}
	if (last.data == NULL)
		return psprintf("%s AND %s IS NULL", heights, sql->hash);
	return psprintf("%s AND %s OPERATOR(pg_catalog.=) ANY (%s)", heights, sql->hash,
					sql_param(params, built_array_arg(hashes)));
}

/* Other heights may have right rows that are spelled the same. */
static bool
is_ambiguous(const FoundBlock *block)
{
	return !block->has_hash || block->misplaced;
}

static bool
may_share_term(const FoundBlock *a, const FoundBlock *b)
{
	return is_ambiguous(a) || is_ambiguous(b) ? spellings_equal(a->spelling, b->spelling)
											  : true;
}

static char *
blocks_condition(const GuardSql *sql, List *blocks, SqlParams *params)
{
	List *terms = NIL;
	StringInfoData condition;
	ListCell *cell;

	foreach (cell, blocks)
	{
		int term = 0;

		while (term < list_length(terms) &&
			   !may_share_term(linitial((List *) list_nth(terms, term)), lfirst(cell)))
			term++;
		if (term == list_length(terms))
			terms = lappend(terms, NIL);
		lfirst(list_nth_cell(terms, term)) = lappend(list_nth(terms, term), lfirst(cell));
	}

	initStringInfo(&condition);
	foreach (cell, terms)
		appendStringInfo(&condition, "%s%s", condition.len > 0 ? " OR " : "(",
						 any_of_blocks(sql, lfirst(cell), params));
	appendStringInfoChar(&condition, ')');
	return condition.data;
}

static void
add_part(Statement *statement, Selection *selection, List *blocks)
{
	Part *part = palloc0(sizeof(Part));

	part->selection = selection;
	part->sql = guard_sql(selection->guard);
	part->condition = part->joined =
		selection->whole
			? height_condition(&part->sql, selection->heights, &statement->params)
			: blocks_condition(&part->sql, blocks, &statement->params);
	if (selection->only != NULL)
		part->condition = part->joined =
			psprintf("%s AND %s", part->joined, selection->only);
	if (part->sql.ancestors != NULL)
		part->condition =
			psprintf("EXISTS (SELECT FROM %s WHERE %s)", part->sql.ancestors, part->joined);
	part->archiver = archiver_create(selection->guard, selection->occasion, NULL);
	statement->parts = lappend(statement->parts, part);
}

static Oid
table_of(const Part *part)
{
	return part->selection->guard->relid;
}

/* The columns of reorg_guard.cascades(). */
enum
{
	CASCADE_NAME,
	CASCADE_CHILD,
	CASCADE_GUARDED,
	CASCADE_ARCHIVE,
	CASCADE_KEYS_SQL,
	CASCADE_JOIN_SQL,
	CASCADE_CHILD_COLUMNS
};

typedef struct CascadeCheck
{
	const Statement *statement;
	const Part *parent;
	MemoryContext context;
	List *archived_tables; /* a row that two keys change is archived once */
	List *archived_rows;
} CascadeCheck;

static void
archive_children(const CascadeCheck *check, const Datum *columns, const char *children)
{
	Guard *guard = guard_by_id(DatumGetInt64(columns[CASCADE_ARCHIVE]), LATEST);
	Archiver *archiver = archiver_create(guard, check->parent->selection->occasion, NULL);
	Identity caller = become_table_owner(guard->relid);

	query_run(psprintf("SELECT %s FROM %s FOR UPDATE",
					   TextDatumGetCString(columns[CASCADE_CHILD_COLUMNS]), children),
			  check->statement->params.args, QUERY_WRITE, archive_updated_row, archiver);
	resume_identity(caller);
	(void) archiver_finish(archiver);
}

static void
note_archived(CascadeCheck *check, Oid child, const char *rows)
{
	MemoryContext caller = MemoryContextSwitchTo(check->context);

	check->archived_tables = lappend_oid(check->archived_tables, child);
	check->archived_rows = lappend(check->archived_rows, pstrdup(rows));
	MemoryContextSwitchTo(caller);
}

/* Children have had their own retraction, so all but this statement's must stay. */
static void
check_cascade(TupleTableSlot *cascade, void *arg)
{
	CascadeCheck *check = arg;
	const SqlArg *args = check->statement->params.args;
	const Datum *columns = cascade->tts_values;
	Oid child = DatumGetObjectId(columns[CASCADE_CHILD]);
	char *keys =
		string_as_owner(table_of(check->parent),
						TextDatumGetCString(columns[CASCADE_KEYS_SQL]), args, QUERY_WRITE);
	char *going = "false";
	char *reached;
	char *children;
	ListCell *cell;
	ListCell *rows;

	if (keys == NULL)
		return;
	foreach (cell, check->statement->parts)
		if (table_of(lfirst(cell)) == DatumGetObjectId(columns[CASCADE_GUARDED]))
			going = psprintf("%s OR %s", going, ((Part *) lfirst(cell))->condition);

	reached =
		psprintf("EXISTS (SELECT FROM jsonb_array_elements(%s) x (v) WHERE %s)",
				 quote_literal_cstr(keys), TextDatumGetCString(columns[CASCADE_JOIN_SQL]));
	children = psprintf("(SELECT * FROM %s WHERE (%s) IS NOT TRUE) t WHERE %s",
						qualified_name(child), going, reached);
	if (DatumGetInt64(columns[CASCADE_ARCHIVE]) != NO_GUARD)
	{
		forboth (cell, check->archived_tables, rows, check->archived_rows)
			if (lfirst_oid(cell) == child)
				children = psprintf("%s AND NOT %s", children, (char *) lfirst(rows));
		archive_children(check, columns, children);
		note_archived(check, child, reached);
	}
	else if (string_as_owner(child, psprintf("SELECT 'found' FROM %s LIMIT 1", children),
							 args, QUERY_READ_LATEST) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
			 errmsg("foreign key \"%s\" would cascade to rows of \"%s\" that must stay",
					TextDatumGetCString(columns[CASCADE_NAME]), get_rel_name(child)),
			 OidIsValid(DatumGetObjectId(columns[CASCADE_GUARDED]))
				 ? errhint("Delete those rows, or make them refer to a row that stays.")
				 : errhint(
					   "They would be in no archive. Guard that table, or drop the key.")));
}

/*
 * Returns their number. A key that is newer than the transaction's snapshot cascades too.
 */
static uint64
visit_cascades(const Statement *statement, RowCallback visit)
{
	uint64 count = 0;
	ListCell *cell;

	foreach (cell, statement->parts)
	{
		CascadeCheck check = {statement, lfirst(cell), CurrentMemoryContext};
		Identity caller;

		if (!may_have_constraint_triggers(table_of(check.parent)))
			continue;
		caller = become_extension_owner();
		count += query_run("SELECT * FROM reorg_guard.cascades($1, $2)",
						   SQL_ARGS(int64_arg(check.parent->selection->guard->id),
									string_arg(check.parent->condition)),
						   QUERY_READ_LATEST, visit, &check);
		resume_identity(caller);
	}
	return count;
}

/* A DELETE may wait for a migration, and then do more than was checked before it. */
void
refuse_altered_table(const Guard *guard)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("%s was altered during a retraction", guard_table_name(guard)),
					errhint("Retry the transaction.")));
}

static void
check_none_left(const Part *part, const SqlArg *args)
{
	const char *table = part->sql.table;
	char *probe =
		psprintf("SELECT 'found' FROM %s WHERE %s LIMIT 1", table, part->condition);

	if (guard_can_resist_delete(part->selection->guard) &&
		string_as_owner(table_of(part), probe, args, QUERY_WRITE))
		ereport(ERROR,
				(errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
				 errmsg("a trigger or rule on %s kept rows that must be retracted", table),
				 errhint("Make its BEFORE DELETE trigger return OLD, or drop the rule.")));
	if (IsolationUsesXactSnapshot() &&
		string_as_owner(table_of(part), probe, args, QUERY_READ_LATEST))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access to the rows of %s", table),
						errdetail("Rows that must be retracted were written after this "
								  "transaction took its snapshot."),
						errhint("Retry the transaction.")));
}

/* The columns that each part has in a joint statement. */
enum
{
	JOINT_ROW,
	JOINT_HEIGHT,
	JOINT_HASH,
	JOINT_COLUMNS
};

/* Foreign keys are checked when it ends. Each part's rows come in columns of their own. */
static char *
joint_statement(List *parts)
{
	char *deletes = NULL;
	char *joins = NULL;
	ListCell *cell;

	foreach (cell, parts)
	{
		Part *part = lfirst(cell);
		int n = foreach_current_index(cell);

		deletes = psprintf("%s part%d AS (DELETE FROM %s t %s%s WHERE %s"
						   " RETURNING coalesce(t.*), %s, %s)",
						   deletes ? psprintf("%s,", deletes) : "WITH", n, part->sql.table,
						   part->sql.ancestors ? "USING " : "",
						   part->sql.ancestors ? part->sql.ancestors : "", part->joined,
						   part->sql.height, part->sql.hash);
		joins = joins ? psprintf("%s FULL JOIN part%d ON false", joins, n) : "part0";
		part->slot = MakeSingleTupleTableSlot(
			lookup_rowtype_tupdesc_copy(get_rel_type_id(table_of(part)), -1),
			&TTSOpsVirtual);
	}
	return psprintf("%s SELECT * FROM %s", deletes, joins);
}

static void
archive_joint_row(TupleTableSlot *row, void *parts)
{
	ListCell *cell;

	foreach (cell, (List *) parts)
	{
		Part *part = lfirst(cell);
		int first = foreach_current_index(cell) * JOINT_COLUMNS;
		const Datum *values = row->tts_values + first;
		const bool *isnull = row->tts_isnull + first;

		if (isnull[JOINT_ROW])
			continue;
		ExecStoreHeapTupleDatum(values[JOINT_ROW], part->slot);
		archive_row_at(
			part->archiver, part->slot,
			row_height(values[JOINT_HEIGHT], isnull[JOINT_HEIGHT], part->sql.height_type),
			row_spelling(values[JOINT_HASH], isnull[JOINT_HASH], part->sql.hash_type));
	}
}

static void
run_statement(const Statement *statement)
{
	const SqlArg *args = statement->params.args;
	Part *first = linitial(statement->parts);
	uint64 catalog_changes = SharedInvalidMessageCounter;
	uint64 cascades = visit_cascades(statement, check_cascade);
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, statement->parts)
		tables = list_append_unique_oid(tables, table_of(lfirst(cell)));

	retraction_begin(tables);
	if (list_length(statement->parts) > 1 || first->sql.ancestors != NULL)
		write_as_owner(tables, joint_statement(statement->parts), args, archive_joint_row,
					   statement->parts);
	else
		write_as_owner(tables,
					   psprintf("DELETE FROM %s WHERE %s RETURNING *", first->sql.table,
								first->condition),
					   args, archive_row, first->archiver);
	retraction_end();

	if (catalog_changes != SharedInvalidMessageCounter &&
		visit_cascades(statement, NULL) > cascades)
		refuse_altered_table(first->selection->guard);

	foreach (cell, statement->parts)
	{
		Part *part = lfirst(cell);
		int64 highest = archiver_finish(part->archiver);

		check_none_left(part, args);
		part->selection->highest = Max(part->selection->highest, highest);
	}
}

static void
delete_blocks(Selection *selection, List *blocks)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard delete", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Statement statement = {0};

	add_part(&statement, selection, blocks);
	run_statement(&statement);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* In statements of a bounded size. Highest first, since rows refer to earlier ones. */
static void
delete_alone(Selection *selection)
{
	if (selection->whole)
		delete_blocks(selection, NIL);
	for (int end = list_length(selection->blocks); end > 0; end -= BLOCKS_PER_DELETE)
	{
		List *together = NIL;

		for (int i = Max(0, end - BLOCKS_PER_DELETE); i < end; i++)
		{
			FoundBlock *block = list_nth(selection->blocks, i);

			/* Each would be a term of its own, and there may be any number. */
			if (block->misplaced)
				delete_blocks(selection, list_make1(block));
			else
				together = lappend(together, block);
		}
		if (together != NIL)
			delete_blocks(selection, together);
		list_free(together);
	}
}

void
delete_in_turn(List *selections)
{
	ListCell *cell;

	foreach (cell, selections)
		delete_alone(lfirst(cell));
}

/* A statement has one user, and no owner's triggers may run as another. */
static bool
have_one_owner(List *selections)
{
	Oid owner = relation_owner(((Selection *) linitial(selections))->guard->relid);
	ListCell *cell;

	foreach (cell, selections)
		if (relation_owner(((Selection *) lfirst(cell))->guard->relid) != owner)
			return false;
	return true;
}

/* Several selections go in one statement, so their rows may refer to one another. */
void
delete_rows(List *selections)
{
	Statement statement = {0};
	List *filled = NIL;
	ListCell *cell;

	foreach (cell, selections)
		if (!selection_is_empty(lfirst(cell)))
			filled = lappend(filled, lfirst(cell));

	if (list_length(filled) > 1 && have_one_owner(filled))
	{
		foreach (cell, filled)
			add_part(&statement, lfirst(cell), ((Selection *) lfirst(cell))->blocks);
		run_statement(&statement);
	}
	else
		delete_in_turn(filled);
}
