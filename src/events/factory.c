/*
 * factory.c
 *	  The contracts that a factory has created.
 *
 * A child counts from the block that created it. Those below a loader's position are
 * read from the factory's table, and higher ones from the logs on their way there.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "base/hash_key.h"
#include "base/identity.h"
#include "base/query.h"
#include "events/factory.h"

static void
add_child(Feed *feed, Datum address, Oid type, int64 height)
{
	Spelling spelling = row_spelling(address, false, type);
	uint8 bytes[ABI_ADDRESS_BYTES];

	if (spelling.binary && spelling.length == sizeof(bytes))
		memcpy(bytes, spelling.data, sizeof(bytes));
	else if (spelling.length != 2 + 2 * sizeof(bytes) ||
			 !bytes_from_hex(spelling.data + 2, sizeof(bytes), bytes))
		return;
	addresses_add(feed->filter.addresses, bytes, height);
}

static void
take_stored_child(TupleTableSlot *row, void *feed)
{
	Oid type = TupleDescAttr(row->tts_tupleDescriptor, 0)->atttypid;

	if (!is_hash_type(type))
		ereport(ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("the factory's column \"%s\" is no longer text or bytea",
						NameStr(TupleDescAttr(row->tts_tupleDescriptor, 0)->attname))));
	if (!row->tts_isnull[0] && !row->tts_isnull[1])
		add_child(feed, row->tts_values[0], type, DatumGetInt64(row->tts_values[1]));
}

/* The children that it has lost would have their logs passed over. */
static void
require_all_rows(Placement factory)
{
	int64 lost = private_int64(
		"SELECT reorg_guard.lost_from(g) FROM reorg_guard.guard g WHERE id = $1",
		SQL_ARGS(int64_arg(factory.guard_id)));

	if (lost != NO_HEIGHT)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("factory %s has lost rows from height %lld up; "
							   "reorg_health() says how to load them again",
							   qualified_name(factory.relid), (long long) lost)));
}

/* Read the children that the factory's table has below a height. */
void
read_children(Feed *feed, int64 below)
{
	Identity caller;
	List *names;

	if (below <= feed->children_below)
		return;
	LockRelationOid(feed->factory.relid, AccessShareLock);
	require_all_rows(feed->factory);
	names = written_columns(feed->factory.relid);
	if (list_nth(names, feed->factory_column) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("factory %s has dropped the column with its children",
							   qualified_name(feed->factory.relid))));
	caller = become_table_owner(feed->factory.relid);
	query_run(psprintf("SELECT %1$s, %2$s::pg_catalog.int8 FROM %3$s"
					   " WHERE %2$s OPERATOR(pg_catalog.>=) $1"
					   " AND %2$s OPERATOR(pg_catalog.<) $2",
					   quote_identifier(list_nth(names, feed->factory_column)),
					   quote_identifier(list_nth(names, COLUMN_BLOCK_NUMBER)),
					   qualified_name(feed->factory.relid)),
			  SQL_ARGS(int64_arg(feed->children_below), int64_arg(below)),
			  QUERY_READ_LATEST, take_stored_child, feed);
	resume_identity(caller);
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
		add_child(feed, values[place], BYTEAOID, log->height);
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
