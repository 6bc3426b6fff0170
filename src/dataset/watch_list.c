/*
 * watch_list.c
 *	  A user's table of addresses, and the trigger that notes its changes.
 *
 * schema/events/lists.sql says what becomes of those notes. In them, an EVM address is its
 * twenty bytes, and a Bitcoin address is its text.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/xid8.h"

#include "base/gate.h"
#include "base/identity.h"
#include "base/query.h"
#include "catalog/triggers.h"
#include "dataset/bitcoin_address.h"
#include "dataset/matching.h"
#include "dataset/spec.h"
#include "dataset/watch_list.h"
#include "watch/writes.h"

#define SHAPE_HINT \
	"A watch list has a column address, of text or bytea, and perhaps a number " \
	"from_height."

/* The columns of reorg_guard.list_change. */
enum
{
	COL_GUARD_ID,
	COL_SINCE,
	COL_XID,
	COL_KIND,
	COL_ADDRESS
};

typedef struct Layout
{
	bool is_for_bitcoin;
	int address;
	int from_height; /* not positive if there is none */
	Oid address_type;
	Oid height_type;
} Layout;

typedef struct Entry
{
	bytea *address;
	int64 since;
} Entry;

typedef void (*EntryCallback)(Entry entry, void *arg);

static Layout
layout_of(Relation list, bool is_for_bitcoin)
{
	TupleDesc desc = RelationGetDescr(list);
	Layout layout = {is_for_bitcoin, SPI_fnumber(desc, "address"),
					 SPI_fnumber(desc, "from_height")};

	if (layout.address <= 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("watch list \"%s\" has no column \"address\"",
							   RelationGetRelationName(list)),
						errhint(SHAPE_HINT)));
	layout.address_type = getBaseType(SPI_gettypeid(desc, layout.address));
	if (layout.from_height > 0)
		layout.height_type = getBaseType(SPI_gettypeid(desc, layout.from_height));
	if (!is_hash_type(layout.address_type) ||
		(is_for_bitcoin && layout.address_type == BYTEAOID) ||
		(layout.from_height > 0 && !is_height_type(layout.height_type)))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("a column of watch list \"%s\" has the wrong type",
							   RelationGetRelationName(list)),
						errhint(SHAPE_HINT " A Bitcoin address must be text.")));
	return layout;
}

static bytea *
checked_address(Spelling given, bool is_for_bitcoin)
{
	uint8 bytes[ABI_ADDRESS_BYTES];
	char *text;

	if (given.data == NULL || (given.binary && given.length != ABI_ADDRESS_BYTES))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						given.data ? errmsg("%d bytes are not an address", given.length)
								   : errmsg("a watch list has an entry with no address"),
						errhint("Each row needs an address. As bytea, that is 20 bytes.")));
	if (given.binary)
		return (bytea *) cstring_to_text_with_len(given.data, given.length);
	if (!is_for_bitcoin)
	{
		parse_address(given.data, given.length, bytes);
		return (bytea *) cstring_to_text_with_len((char *) bytes, sizeof(bytes));
	}
	text = bitcoin_address(pnstrdup(given.data, given.length));
	if (text == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("\"%s\" is not an address",
						as_identifier(pnstrdup(given.data, given.length))),
				 errhint("It must be base58 or bech32, and its checksum must hold.")));
	return (bytea *) cstring_to_text(text);
}

static Entry
entry_in(TupleTableSlot *row, const Layout *layout)
{
	bool isnull;
	Datum value = slot_getattr(row, layout->address, &isnull);
	Entry entry = {checked_address(row_spelling(value, isnull, layout->address_type),
								   layout->is_for_bitcoin)};

	if (layout->from_height <= 0)
		return entry;
	value = slot_getattr(row, layout->from_height, &isnull);
	entry.since = isnull ? 0 : row_height(value, false, layout->height_type);
	if (entry.since == UNUSABLE_HEIGHT)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("a watch list has a from_height that is no height"),
				 errhint("Give a whole number from 0 up, or NULL for the table's start.")));
	return entry;
}

/* All that is committed now. */
static void
scan_list(Relation list, bool is_for_bitcoin, EntryCallback callback, void *arg)
{
	Layout layout = layout_of(list, is_for_bitcoin);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(list, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(list, NULL);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard entry",
												  ALLOCSET_SMALL_SIZES);

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Entry entry = entry_in(row, &layout);

		CHECK_FOR_INTERRUPTS();
		if (callback != NULL)
			callback(entry, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

/* For the current user. It waits for the list's writers, and keeps them out. */
void
check_watch_list(Oid relid, const Dataset *dataset)
{
	Relation list;

	require_reader(relid, InvalidOid);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_TRIGGER) != ACLCHECK_OK)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for table %s", get_rel_name(relid)),
				 errhint("A watch list gets a trigger, so you need TRIGGER on it.")));
	if (get_rel_relkind(relid) != RELKIND_RELATION ||
		find_inheritance_children(relid, NoLock) != NIL ||
		get_rel_persistence(relid) != RELPERSISTENCE_PERMANENT)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" cannot be a watch list", get_rel_name(relid)),
						errhint("Use a plain table: one that is logged, and has no "
								"partitions or children.")));
	list = table_open(relid, ShareRowExclusiveLock);
	scan_list(list, dataset->is_for_bitcoin, NULL, NULL);
	table_close(list, NoLock);
}

/* Once its columns are set. "choices" and "unless_given" have places of columns. */
void
read_watch_on(EventTable *table, Jsonb *spec, List *choices, List *unless_given)
{
	List *given = spec_strings(spec, "watch_on");
	List *names = NIL;
	ListCell *cell;

	if (given != NIL && table->list == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("watch_on is given, and no watch list"),
						errhint("Pass a table of addresses as watch.")));
	foreach (cell, choices)
		names = lappend(names, list_nth(table->columns.names, lfirst_int(cell)));
	table->watch_on = given == NIL && table->list != NULL ? unless_given : NIL;
	foreach (cell, given)
	{
		int place = column_place(names, lfirst(cell));

		if (place == NO_COLUMN)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("\"%s\" cannot be watched", (char *) lfirst(cell)),
							errhint("watch_on takes any of %s.", quoted_list(names))));
		table->watch_on =
			list_append_unique_int(table->watch_on, list_nth_int(choices, place));
	}
}

/* The key in an AddressSet, for an address as reorg_guard.list_change spells it. */
void
entry_key(const EventTable *table, const char *address, int length, uint8 *key)
{
	uint8 hash[KECCAK256_BYTES];

	if (table->dataset->is_for_bitcoin)
		keccak256(address, length, hash);
	memcpy(key, table->dataset->is_for_bitcoin ? (char *) hash : address,
		   ABI_ADDRESS_BYTES);
}

bool
is_watched(const EventTable *table, Word address, int64 height)
{
	return address.is_there && addresses_contain(table->list, address.bytes, height);
}

typedef struct Reread
{
	EventTable *table;
	const AddressSet *only;
} Reread;

static void
add_entry(Entry entry, void *arg)
{
	const Reread *self = arg;
	uint8 key[ABI_ADDRESS_BYTES];

	entry_key(self->table, VARDATA(entry.address), (int) VARSIZE(entry.address) - VARHDRSZ,
			  key);
	if (self->only == NULL || addresses_contain(self->only, key, MAX_HEIGHT))
		addresses_add(self->table->list, key, entry.since);
}

/* The table's rows would tell its owner the entries, however we learn of them. */
void
require_list_reader(const EventTable *table)
{
	Identity caller = become_table_owner(table->listing.table.relid);

	require_reader(table->listing.watch, InvalidOid);
	resume_identity(caller);
}

/*
 * All its entries, or "only" those of some addresses. Other loaders must not wait for its
 * lock.
 */
void
read_list(EventTable *table, const AddressSet *only)
{
	Oid relid = table->listing.watch;
	Relation list;
	ListCell *cell;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("%s is locked", qualified_name(relid))));
	list = table_open(relid, NoLock);
	require_list_reader(table);
	foreach (cell, only ? only->in_order : NIL)
		addresses_suspend(table->list, ((Address *) lfirst(cell))->bytes);
	scan_list(list, table->dataset->is_for_bitcoin, add_entry, &(Reread){table, only});
	table_close(list, NoLock);
}

typedef struct Noter
{
	int64 guard_id; /* NO_GUARD if the trigger is no event table's */
	Layout layout;
} Noter;

static void
note_change(int64 guard_id, char kind, Entry entry)
{
	StoreRow row = {0};

	row_set_int64(&row, COL_GUARD_ID, guard_id);
	row_set_int64(&row, COL_SINCE, entry.since);
	row_set(&row, COL_XID, FullTransactionIdGetDatum(GetTopFullTransactionId()));
	row_set(&row, COL_KIND, CharGetDatum(kind));
	row_set_pointer(&row, COL_ADDRESS, entry.address);
	(void) store_insert(LIST_CHANGE_TABLE, &row);
}

static void
note_removal(Entry entry, void *noter)
{
	note_change(((Noter *) noter)->guard_id, 'r', entry);
}

/* Anyone may make such a trigger, so its arguments are not believed. */
static Noter *
noter_of(FunctionCallInfo fcinfo, const TriggerData *data)
{
	Noter *noter = fcinfo->flinfo->fn_extra;
	Trigger *trigger = data->tg_trigger;
	const Dataset *dataset = NULL;

	if (noter != NULL)
		return noter;
	noter = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Noter));
	noter->guard_id = NO_GUARD;
	if (trigger->tgnargs == 2 && !lineage_is_replicated_too())
		dataset = dataset_watching(strtoll(trigger->tgargs[0], NULL, 10),
								   strtoll(trigger->tgargs[1], NULL, 10),
								   RelationGetRelid(data->tg_relation));
	if (dataset != NULL)
		*noter = (Noter){strtoll(trigger->tgargs[1], NULL, 10),
						 layout_of(data->tg_relation, dataset->is_for_bitcoin)};
	return fcinfo->flinfo->fn_extra = noter;
}

static void
note_row(const Noter *noter, const TriggerData *data)
{
	Entry entry = entry_in(data->tg_trigslot, &noter->layout);
	bool is_retracted = retraction_is_under_way() ||
						table_being_touched() == RelationGetRelid(data->tg_relation);

	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
	{
		Entry after = entry_in(data->tg_newslot, &noter->layout);

		if (after.since == entry.since && keys_equal(after.address, entry.address))
			return;
		note_change(noter->guard_id, 'a', after);
	}
	note_change(noter->guard_id,
				(char) (TRIGGER_FIRED_BY_INSERT(data->tg_event) ? 'a'
						: is_retracted							? 'x'
																: 'r'),
				entry);
}

SQL_FUNCTION(reorg_guard_note_entry);

/* reorg_guard.note_entry(chain_id, guard_id): AFTER each row, and BEFORE TRUNCATE. */
Datum
reorg_guard_note_entry(PG_FUNCTION_ARGS)
{
	const TriggerData *data = (TriggerData *) fcinfo->context;
	Noter *noter;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!(TRIGGER_FIRED_BY_TRUNCATE(data->tg_event) ||
		  (TRIGGER_FIRED_AFTER(data->tg_event) && TRIGGER_FIRED_FOR_ROW(data->tg_event))))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "reorg_guard.note_entry() must be fired AFTER a row, or for TRUNCATE")));
	noter = noter_of(fcinfo, data);
	if (noter->guard_id != NO_GUARD && TRIGGER_FIRED_BY_TRUNCATE(data->tg_event))
		scan_list(data->tg_relation, noter->layout.is_for_bitcoin, note_removal, noter);
	else if (noter->guard_id != NO_GUARD)
		note_row(noter, data);
	return PointerGetDatum(NULL);
}
