/*
 * factory.c
 *	  The contracts that a factory has created.
 *
 * A child counts from the block that created it. Those below a loader's position are read
 * from where schema/events/contracts.sql keeps them, and higher ones from the logs on their
 * way.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "base/hash_key.h"
#include "base/identity.h"
#include "base/query.h"
#include "events/factory.h"

/* Part of a factory's table, on its way to where one feed's contracts are kept. */
typedef struct Copy
{
	int64 guard_id;
	int column;
	int64 from;
	int64 below;
	ArrayBuildState *heights;
	ArrayBuildState *addresses;
} Copy;

static bool
parse_address(Datum address, Oid type, uint8 *bytes)
{
	Spelling spelling = row_spelling(address, false, type);

	if (!spelling.binary || spelling.length != ABI_ADDRESS_BYTES)
		return spelling.length == 2 + 2 * ABI_ADDRESS_BYTES &&
			   bytes_from_hex(spelling.data + 2, ABI_ADDRESS_BYTES, bytes);
	memcpy(bytes, spelling.data, ABI_ADDRESS_BYTES);
	return true;
}

static void
add_child(Feed *feed, Datum address, int64 height)
{
	uint8 bytes[ABI_ADDRESS_BYTES];

	if (parse_address(address, BYTEAOID, bytes))
		addresses_add(feed->filter.addresses, bytes, height);
}

static void
copy_child(TupleTableSlot *row, void *arg)
{
	Copy *copy = arg;
	Oid type = TupleDescAttr(row->tts_tupleDescriptor, 0)->atttypid;
	uint8 bytes[ABI_ADDRESS_BYTES];

	if (!is_hash_type(type))
		ereport(ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("the factory's column \"%s\" is no longer text or bytea",
						NameStr(TupleDescAttr(row->tts_tupleDescriptor, 0)->attname))));
	if (row->tts_isnull[0] || row->tts_isnull[1] ||
		!parse_address(row->tts_values[0], type, bytes))
		return;
	accumArrayResult(copy->heights, row->tts_values[1], false, INT8OID, NULL);
	accumArrayResult(copy->addresses, abi_bytes_datum(bytes, sizeof(bytes), true), false,
					 BYTEAOID, NULL);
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
		copy_child, copy);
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
copies_to_make(Placement factory, int64 below)
{
	Copies copies = {CurrentMemoryContext, NIL};

	private_run("SELECT * FROM reorg_guard.contracts_to_keep($1, $2)",
				SQL_ARGS(int64_arg(factory.guard_id), int64_arg(below)), take_copy,
				&copies);
	return copies.list;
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

/* For every table of its children, as far as the factory's table allows. */
static void
keep_children(Placement factory, int64 below)
{
	List *copies = copies_to_make(factory, below);
	ListCell *cell;

	foreach (cell, copies)
	{
		Copy *copy = lfirst(cell);
		List *names;

		if (copy->below <= copy->from)
			continue;
		LockRelationOid(factory.relid, AccessShareLock);
		names = written_columns(factory.relid);
		if (list_nth(names, copy->column) == NULL)
			continue;
		copy_children(copy, factory.relid, names);

		/* Rows may have gone while we read. */
		if (!has_copy(copies_to_make(factory, below), copy))
			continue;
		private_run("SELECT reorg_guard.keep_contracts($1, $2, $3, $4)",
					SQL_ARGS(int64_arg(copy->guard_id), built_array_arg(copy->heights),
							 built_array_arg(copy->addresses), int64_arg(copy->below)),
					NULL, NULL);
	}
}

/* These feeds' batch has just been written. */
void
keep_new_children(List *feeds, int64 from, int64 to)
{
	ListCell *cell;

	foreach (cell, feeds)
	{
		const Feed *feed = lfirst(cell);

		if (private_int64("SELECT reorg_guard.forget_contracts($1, $2)",
						  SQL_ARGS(int64_arg(feed->table.guard_id), int64_arg(from))) > 0)
			keep_children(feed->table, to + 1);
	}
}

/* The children that it lacks would have their logs passed over. */
static void
require_all_kept(const Feed *feed, int64 below)
{
	int64 kept_below = private_int64("SELECT contracts_below FROM reorg_guard.feed"
									 " WHERE guard_id = $1",
									 SQL_ARGS(int64_arg(feed->table.guard_id)));

	if (kept_below >= below)
		return;
	if (list_nth(written_columns(feed->factory.relid), feed->factory_column) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("factory %s has dropped the column with its children",
							   qualified_name(feed->factory.relid))));
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("factory %s has lost rows from height %lld up; "
						   "reorg_rewind() of its loader loads them again",
						   qualified_name(feed->factory.relid), (long long) kept_below)));
}

static void
take_kept_child(TupleTableSlot *row, void *feed)
{
	add_child(feed, row->tts_values[0], DatumGetInt64(row->tts_values[1]));
}

/* Read the children that the factory had created below a height. */
void
read_children(Feed *feed, int64 below)
{
	if (below <= feed->children_below)
		return;
	keep_children(feed->factory, below);
	require_all_kept(feed, below);
	private_run("SELECT address, height FROM reorg_guard.contract"
				" WHERE guard_id = $1 AND height >= $2 AND height < $3",
				SQL_ARGS(int64_arg(feed->table.guard_id), int64_arg(feed->children_below),
						 int64_arg(below)),
				take_kept_child, feed);
	feed->children_below = below;
}

void
forget_children(Feed *feed, int64 from)
{
	if (feed->factory_column == NO_COLUMN)
		return;
	addresses_forget_from(feed->filter.addresses, from);
	feed->children_below = Min(feed->children_below, from);
}

static void
take_new_child(Feed *feed, const Log *log)
{
	const AbiEvent *event = log->feed->event;
	int place = feed->factory_column - LOG_COLUMNS;
	Datum *values;
	bool *isnull;

	if (place < 0)
	{
		addresses_add(feed->filter.addresses, log->address, log->height);
		return;
	}
	values = palloc(list_length(event->fields) * sizeof(Datum));
	isnull = palloc(list_length(event->fields) * sizeof(bool));
	(void) abi_decode_log(event, log->topics, log->data, log->length, true, values, isnull);
	if (!isnull[place])
		add_child(feed, values[place], log->height);
}

/*
 * Add the children that these logs create, which are not in any table yet. A factory is
 * older than the feeds of its children, so one pass in their order finds grandchildren too.
 */
void
take_new_children(List *feeds, List *logs)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard child",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ListCell *outer;
	ListCell *inner;

	foreach (outer, feeds)
	{
		Feed *feed = lfirst(outer);

		if (feed->inner_factory == NULL)
			continue;
		foreach (inner, logs)
		{
			const Log *log = lfirst(inner);

			if (log->feed == feed->inner_factory && log_is_of_its_contracts(log))
				take_new_child(feed, log);
			MemoryContextReset(scratch);
		}
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
