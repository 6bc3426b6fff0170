/*
 * factory.c
 *	  The contracts that a factory has created.
 *
 * A child counts from the block that created it. Those below a loader's position are read
 * from where schema/events/contracts.sql keeps them, and higher ones from the logs on their
 * way.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "base/hash_key.h"
#include "base/identity.h"
#include "base/query.h"
#include "dataset/factory.h"
#include "dataset/spec.h"

/* Part of a factory's table, on its way to where one table's contracts are kept. */
typedef struct Copy
{
	int64 guard_id;
	int column;
	int64 from;
	int64 below;
	List *path;
	ArrayBuildState *heights;
	ArrayBuildState *addresses;
} Copy;

static bool
read_address(Spelling spelling, uint8 *bytes)
{
	if (!spelling.binary || spelling.length != ABI_ADDRESS_BYTES)
		return spelling.length == 2 + 2 * ABI_ADDRESS_BYTES &&
			   bytes_from_hex(spelling.data + 2, ABI_ADDRESS_BYTES, bytes);
	memcpy(bytes, spelling.data, ABI_ADDRESS_BYTES);
	return true;
}

typedef void (*ChildCallback)(const uint8 *address, int64 height, void *arg);

/* Where to find the children in one row of a factory, and whom to tell. */
typedef struct Finder
{
	List *path;
	int64 height;
	ChildCallback callback;
	void *arg;
} Finder;

/* NOLINTBEGIN(misc-no-recursion): it goes no deeper than its event's declaration */
static void
find_in_json(const Finder *finder, const JsonbValue *value, int step)
{
	JsonbContainer *container =
		value && value->type == jbvBinary ? value->val.binary.data : NULL;
	const char *key =
		step < list_length(finder->path) ? list_nth(finder->path, step) : NULL;
	uint8 bytes[ABI_ADDRESS_BYTES];

	check_stack_depth();
	if (container != NULL && JsonContainerIsArray(container))
		for (uint32 i = 0; i < JsonContainerSize(container); i++)
			find_in_json(finder, getIthJsonbValueFromContainer(container, i), step);
	else if (container != NULL && key != NULL)
		find_in_json(finder,
					 getKeyJsonValueFromContainer(container, key, (int) strlen(key), NULL),
					 step + 1);
	else if (value != NULL && value->type == jbvString &&
			 read_address((Spelling){value->val.string.val, value->val.string.len}, bytes))
		finder->callback(bytes, finder->height, finder->arg);
}
/* NOLINTEND(misc-no-recursion) */

static void
find_children(Finder finder, Datum value, Oid type)
{
	uint8 bytes[ABI_ADDRESS_BYTES];

	if (type == JSONBOID)
		find_in_json(&finder,
					 &(JsonbValue){.type = jbvBinary,
								   .val.binary.data = &DatumGetJsonbP(value)->root},
					 0);
	else if (read_address(row_spelling(value, false, type), bytes))
		finder.callback(bytes, finder.height, finder.arg);
}

static void
add_child(const uint8 *address, int64 height, void *table)
{
	addresses_add(((EventTable *) table)->children, address, height);
}

static void
copy_child(const uint8 *address, int64 height, void *arg)
{
	Copy *copy = arg;

	accumArrayResult(copy->heights, Int64GetDatum(height), false, INT8OID, NULL);
	accumArrayResult(copy->addresses, abi_bytes_datum(address, ABI_ADDRESS_BYTES, true),
					 false, BYTEAOID, NULL);
}

static void
copy_from_row(TupleTableSlot *row, void *arg)
{
	Copy *copy = arg;
	Oid type = TupleDescAttr(row->tts_tupleDescriptor, 0)->atttypid;

	if (!is_hash_type(type) && type != JSONBOID)
		ereport(ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("the factory's column \"%s\" is no longer text or bytea",
						NameStr(TupleDescAttr(row->tts_tupleDescriptor, 0)->attname))));
	if (!row->tts_isnull[0] && !row->tts_isnull[1])
		find_children(
			(Finder){copy->path, DatumGetInt64(row->tts_values[1]), copy_child, copy},
			row->tts_values[0], type);
}

static void
copy_children(Copy *copy, Oid factory, List *names)
{
	Identity caller = become_table_owner(factory);

	copy->heights = initArrayResult(INT8OID, CurrentMemoryContext, true);
	copy->addresses = initArrayResult(BYTEAOID, CurrentMemoryContext, true);
	query_run(
		psprintf(
			"SELECT %1$s, %2$s::pg_catalog.int8 FROM %3$s"
			" WHERE %2$s OPERATOR(pg_catalog.>=) $1 AND %2$s OPERATOR(pg_catalog.<) $2",
			quote_identifier(list_nth(names, copy->column)),
			quote_identifier(list_nth(names, COLUMN_BLOCK_NUMBER)),
			qualified_name(factory)),
		SQL_ARGS(int64_arg(copy->from), int64_arg(copy->below)), QUERY_READ_LATEST,
		copy_from_row, copy);
	resume_identity(caller);
}

typedef struct Copies
{
	MemoryContext context;
	List *list;
} Copies;

static void
take_copy(TupleTableSlot *row, void *arg)
{
	Copies *copies = arg;
	Copy *copy = MemoryContextAlloc(copies->context, sizeof(Copy));

	MemoryContextSwitchTo(copies->context);
	*copy = (Copy){DatumGetInt64(row->tts_values[0]),
				   (int) DatumGetInt64(row->tts_values[1]) - 1,
				   DatumGetInt64(row->tts_values[2]), DatumGetInt64(row->tts_values[3])};
	copies->list = lappend(copies->list, copy);
}

static List *
copies_listed(const char *sql, const SqlArg *args)
{
	Copies copies = {CurrentMemoryContext, NIL};

	private_run(sql, args, take_copy, &copies);
	return copies.list;
}

static List *
copies_to_make(Placement factory, int64 below)
{
	return copies_listed("SELECT * FROM reorg_guard.contracts_to_keep($1, $2)",
						 SQL_ARGS(int64_arg(factory.guard_id), int64_arg(below)));
}

static bool
has_copy(List *copies, const Copy *copy)
{
	ListCell *cell;

	foreach (cell, copies)
		if (((Copy *) lfirst(cell))->guard_id == copy->guard_id)
			return ((Copy *) lfirst(cell))->below >= copy->below;
	return false;
}

/* False if there is nothing to copy, or its column was dropped. */
static bool
make_copy(Copy *copy, Placement factory)
{
	List *names;

	if (copy->below <= copy->from)
		return false;
	LockRelationOid(factory.relid, AccessShareLock);
	names = written_columns(factory.guard_id);
	if (list_nth(names, copy->column) == NULL)
		return false;
	copy->path = spec_strings(
		spec_from_text(private_string("SELECT (spec - 'addresses')::text FROM "
									  "reorg_guard.event_table WHERE guard_id = $1",
									  SQL_ARGS(int64_arg(copy->guard_id)))),
		"factory_path");
	copy_children(copy, factory.relid, names);
	return true;
}

/* For every table of its children, as far as the factory's table allows. */
void
keep_children(Placement factory, int64 below)
{
	List *copies = copies_to_make(factory, below);
	ListCell *cell;

	foreach (cell, copies)
	{
		Copy *copy = lfirst(cell);

		/* Rows may have gone while we read. */
		if (make_copy(copy, factory) && has_copy(copies_to_make(factory, below), copy))
			private_run("SELECT reorg_guard.keep_contracts($1, $2, $3, $4)",
						SQL_ARGS(int64_arg(copy->guard_id), built_array_arg(copy->heights),
								 built_array_arg(copy->addresses), int64_arg(copy->below)),
						NULL, NULL);
	}
}

/* The factory's table has been loaded again at these heights. */
void
keep_children_again(Placement factory, int64 from, int64 below, bool has_every_row)
{
	List *copies = copies_listed(
		"SELECT * FROM reorg_guard.contracts_to_revise($1, $2, $3)",
		SQL_ARGS(int64_arg(factory.guard_id), int64_arg(from), int64_arg(below)));
	ListCell *cell;

	foreach (cell, copies)
	{
		Copy *copy = lfirst(cell);

		if (make_copy(copy, factory))
			private_run("SELECT reorg_guard.revise_contracts($1, $2, $3, $4, $5, $6)",
						SQL_ARGS(int64_arg(copy->guard_id), built_array_arg(copy->heights),
								 built_array_arg(copy->addresses), int64_arg(copy->from),
								 int64_arg(copy->below), bool_arg(has_every_row)),
						NULL, NULL);
	}
}

/* The children that it lacks would have their logs passed over. */
static void
require_all_kept(const EventTable *table, int64 below)
{
	Placement factory = table->listing.factory;
	int64 kept_below = private_int64("SELECT contracts_below FROM reorg_guard.event_table"
									 " WHERE guard_id = $1",
									 SQL_ARGS(int64_arg(table->listing.table.guard_id)));

	if (kept_below >= below)
		return;
	if (list_nth(written_columns(factory.guard_id), table->factory_column) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("factory %s has dropped the column with its children",
							   qualified_name(factory.relid))));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("factory %s has lost rows from height %lld up; "
						   "reorg_reload() loads them again",
						   qualified_name(factory.relid), (long long) kept_below)));
}

static void
take_kept_child(TupleTableSlot *row, void *table)
{
	find_children((Finder){NIL, DatumGetInt64(row->tts_values[1]), add_child, table},
				  row->tts_values[0], BYTEAOID);
}

/* Read the children that the factory had created below a height. */
void
read_children(EventTable *table, int64 below)
{
	if (below <= table->children_below)
		return;
	keep_children(table->listing.factory, below);
	require_all_kept(table, below);
	private_run("SELECT address, height FROM reorg_guard.contract"
				" WHERE guard_id = $1 AND height >= $2 AND height < $3",
				SQL_ARGS(int64_arg(table->listing.table.guard_id),
						 int64_arg(table->children_below), int64_arg(below)),
				take_kept_child, table);
	table->children_below = below;
}

void
forget_children(EventTable *table, int64 from)
{
	table = root_source(table);
	if (table->children == NULL)
		return;
	addresses_forget_from(table->children, from);
	table->children_below = Min(table->children_below, from);
}

static void
discover_in_block(EventTable *table, const FetchedBlock *block)
{
	EventTable *factory = table->inner_factory;
	int width = list_length(factory->columns.names);
	Datum *values = palloc(width * sizeof(Datum));
	bool *isnull = palloc(width * sizeof(bool));
	Rows rows = {0};

	(void) factory->dataset->emit(factory, block, &rows);
	for (int i = 0; i < rows.count; i++)
	{
		row_fill(&rows.rows[i], NULL, factory->binary_hashes, values, isnull);
		if (!isnull[table->factory_column])
			find_children((Finder){table->factory_path, block->height, add_child, table},
						  values[table->factory_column],
						  list_nth_oid(factory->columns.types, table->factory_column));
	}
}

/*
 * Add the children that these blocks create, which are not in any table yet. A factory is
 * older than the tables of its children, so one pass in their order finds grandchildren
 * too.
 */
void
discover_children(List *tables, List *blocks)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard child",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ListCell *table;
	ListCell *block;

	foreach (table, tables)
	{
		if (((EventTable *) lfirst(table))->inner_factory == NULL)
			continue;
		foreach (block, blocks)
		{
			discover_in_block(lfirst(table), lfirst(block));
			MemoryContextReset(scratch);
		}
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
