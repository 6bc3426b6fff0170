/*
 * tracked_row.c
 *	  The header in a row of a table of blocks.
 *
 * A parent is a hash, or a number. A number is the id of the parent's row if a foreign key
 * says so, and otherwise its height. A table whose parents are heights needs no hashes.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "utils/fmgrprotos.h"
#include "utils/rel.h"

#include "api/tracked_row.h"
#include "base/identity.h"
#include "base/query.h"
#include "catalog/guard_relation.h"
#include "lineage/work.h"

/* A count of seconds this large would be past the year 5000: it is milliseconds. */
#define FIRST_MILLISECOND_EPOCH 1e11
#define LAST_MILLISECOND_EPOCH 1e14

typedef struct Column
{
	const char *name;
	AttrNumber number; /* 0 if the table has none */
	Oid type;
	ExprState *generation; /* a BEFORE trigger's row lacks the generated values */
	ExprContext *context;
} Column;

struct HeaderReader
{
	const Guard *guard;
	Column height;
	Column hash;
	Column parent;
	Column work;
	Column time;
	char *parent_hash_sql; /* NULL unless parents are ids */
};

static Column
find_column(const Guard *guard, Relation table, const char *name,
			bool (*is_usable)(Oid type))
{
	Column column = {name, 0, InvalidOid};

	if (name == NULL)
		return column;
	column.number = guard_column(guard, RelationGetRelid(table), name);
	column.type = guard_column_type(guard, name, is_usable);
	if (TupleDescAttr(RelationGetDescr(table), column.number - 1)->attgenerated)
	{
		EState *estate = CreateExecutorState();

		column.generation =
			ExecPrepareExpr((Expr *) build_column_default(table, column.number), estate);
		column.context = GetPerTupleExprContext(estate);
	}
	return column;
}

static bool
is_time_type(Oid type)
{
	return type == TIMESTAMPTZOID || type == TIMESTAMPOID || is_height_type(type);
}

static bool
is_parent_type(Oid type)
{
	return is_hash_type(type) || is_height_type(type);
}

/* The table may be a partition of the guard's. */
HeaderReader *
header_reader(const Guard *guard, Relation table)
{
	HeaderReader *reader = palloc0(sizeof(HeaderReader));

	reader->guard = guard;
	reader->height = find_column(guard, table, guard->height_column, is_height_type);
	reader->hash = find_column(guard, table, guard->hash_column, is_hash_type);
	reader->parent = find_column(guard, table, guard->parent_column, is_parent_type);
	reader->work = find_column(guard, table, guard->work_column, is_height_type);
	reader->time = find_column(guard, table, guard->time_column, is_time_type);
	if (is_height_type(reader->parent.type))
		reader->parent_hash_sql = private_string("SELECT reorg_guard.parent_hash_sql($1)",
												 SQL_ARGS(int64_arg(guard->id)));
	return reader;
}

static bool
read_column(TupleTableSlot *row, Column column, Datum *value)
{
	bool isnull = true;

	if (column.generation != NULL)
	{
		column.context->ecxt_scantuple = row;
		*value = ExecEvalExpr(column.generation, column.context, &isnull);
	}
	else if (column.number > 0)
		*value = slot_getattr(row, column.number, &isnull);
	return !isnull;
}

static BlockHash
read_hash(TupleTableSlot *row, Column column)
{
	Datum value;

	if (!read_column(row, column, &value))
		return (BlockHash){NULL, NULL};
	return hash_from_datum(value, column.type, column.name);
}

/* Not hex, so that 0 is no empty hash. */
static BlockHash
name_of_height(int64 height)
{
	return hash_from_datum(CStringGetTextDatum(psprintf("#" INT64_FORMAT, height)), TEXTOID,
						   "height");
}

typedef struct Lookup
{
	Column column;
	MemoryContext context;
	BlockHash hash;
} Lookup;

static void
keep_hash(TupleTableSlot *row, void *arg)
{
	Lookup *lookup = arg;
	MemoryContext caller = MemoryContextSwitchTo(lookup->context);

	lookup->hash = read_hash(row, lookup->column);
	MemoryContextSwitchTo(caller);
}

static BlockHash
hash_of_row(const HeaderReader *reader, Datum id)
{
	Lookup lookup = {{reader->hash.name, 1, reader->hash.type}, CurrentMemoryContext};
	Identity caller = become_table_owner(reader->guard->relid);

	query_run(reader->parent_hash_sql, SQL_ARGS({reader->parent.type, id, false}),
			  QUERY_WRITE, keep_hash, &lookup);
	resume_identity(caller);
	return lookup.hash;
}

/*
 * The canonical block there, or else any. If there is none yet, the height stands in for
 * its hash, so that the child waits. Only the chain's oldest block has nothing to wait for.
 */
static BlockHash
hash_at_height(const Chain *chain, int64 height, int64 child_height)
{
	Header *header = canonical_at(chain, height);
	StoreScan scan;

	if (header == NULL)
	{
		lineage_scan(&scan, chain, HEADER_RIVAL, height, height);
		header = lineage_next(&scan, ForwardScanDirection);
		scan_end(&scan);
	}
	if (header != NULL)
		return header->hash;
	return canonical_at_or_below(chain, child_height - 1) ? name_of_height(height)
														  : (BlockHash){NULL, NULL};
}

/* Give this block to the headers that know their parent only by its height. */
static void
become_parent(const Chain *chain, int64 height, BlockHash hash)
{
	if (newest_waiting(chain) != NULL)
		private_run(
			"UPDATE reorg_guard.header SET parent_key = reorg_guard.hash_key($3),"
			" parent_hash = $3 WHERE chain_id = $1 AND status = 'w' AND parent_hash = $2",
			SQL_ARGS(int64_arg(chain->id), string_arg(name_of_height(height).text),
					 string_arg(hash.text)),
			NULL, NULL);
}

static BlockHash
read_parent(const HeaderReader *reader, TupleTableSlot *row, int64 height, BlockHash hash)
{
	const Chain *chain = reader->guard->chain;
	Header *recorded;
	int64 parent_height;
	Datum value;

	if (!is_height_type(reader->parent.type))
		return read_hash(row, reader->parent);
	if (!read_column(row, reader->parent, &value))
		return (BlockHash){NULL, NULL};
	if (reader->parent_hash_sql != NULL)
		return hash_of_row(reader, value);

	if (reader->hash.name != NULL)
		become_parent(chain, height, hash);

	/* The first block names itself, or a negative height. */
	parent_height = row_height(value, false, reader->parent.type);
	if (parent_height == height || parent_height == UNUSABLE_HEIGHT)
		return (BlockHash){NULL, NULL};
	if (reader->hash.name == NULL)
		return name_of_height(parent_height);
	recorded = header_by_key(chain, hash.key);
	return recorded && recorded->parent.key ? recorded->parent
											: hash_at_height(chain, parent_height, height);
}

static Numeric
as_numeric(Datum value, Oid type)
{
	if (type == NUMERICOID)
		return DatumGetNumeric(value);
	return int64_to_numeric(type == INT8OID	  ? DatumGetInt64(value)
							: type == INT4OID ? DatumGetInt32(value)
											  : DatumGetInt16(value));
}

/* A timestamp without a zone is taken as UTC, and a number as Unix time. */
static void
read_time(TupleTableSlot *row, Column column, Header *header)
{
	Datum value;

	if (!read_column(row, column, &value))
		return;
	if (is_height_type(column.type))
	{
		double epoch = (double) row_height(value, false, column.type);

		if (epoch >= LAST_MILLISECOND_EPOCH)
			return;
		value = DirectFunctionCall1(
			float8_timestamptz,
			Float8GetDatum(epoch >= FIRST_MILLISECOND_EPOCH ? epoch / 1000 : epoch));
	}
	header->time = DatumGetTimestampTz(value);
	header->has_time = !TIMESTAMP_NOT_FINITE(header->time);
}

/* The caller holds the chain's lock. */
Header *
header_in_row(const HeaderReader *reader, TupleTableSlot *row)
{
	Datum value = 0;
	bool has_height = read_column(row, reader->height, &value);
	int64 height = row_height(value, !has_height, reader->height.type);
	BlockHash hash =
		reader->hash.name ? read_hash(row, reader->hash) : name_of_height(height);
	Header *header;

	require_hash(hash, reader->hash.name);
	if (height == UNUSABLE_HEIGHT)
		ereport(ERROR, (errcode(has_height ? ERRCODE_INVALID_PARAMETER_VALUE
										   : ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("block %s has no valid height in column \"%s\"", hash.text,
							   reader->height.name),
						errhint("Heights are whole numbers from 0 to 2^62. Leave out a "
								"block that has none, such as a boundary block of Cardano, "
								"and give its parent to the block after it.")));

	header = header_make(height, hash, read_parent(reader, row, height, hash));
	if (read_column(row, reader->work, &value))
	{
		header->work = as_numeric(value, reader->work.type);
		check_work(header->work);
	}
	read_time(row, reader->time, header);
	return header;
}
