/*
 * conditions.c
 *	  The WHEN conditions of the triggers that watch a guarded table's rows.
 *
 * Each notes its row in memory, and is true only for a statement's first. So one event is
 * queued, whatever the number of rows, and it reports them all when the statement ends.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/query.h"
#include "watch/conditions.h"
#include "watch/via.h"
#include "watch/writes.h"

/* Lasts for one statement, on one member of the table. */
typedef struct Condition
{
	int64 guard_id;
	uint64 epoch;
	Writes *writes;	  /* NULL if there is nothing to watch */
	Writes *deletes;  /* of the same statement, for an insert */
	bool has_address; /* its last arguments are the row's tableoid and ctid */
	bool has_fired;
} Condition;

static void
learn_types(Writes *writes, FunctionCallInfo fcinfo, int first, int end, int nplaces)
{
	int ncolumns = (end - first) / nplaces;
	bool fits = ncolumns > 0 && ncolumns <= INDEX_MAX_KEYS &&
				first + ncolumns * nplaces == end &&
				(writes->ncolumns == 0 || writes->ncolumns == ncolumns);

	for (int arg = first; fits && arg < end; arg++)
	{
		int column = (arg - first) % ncolumns;
		Oid type = arg_base_type(fcinfo, arg);

		if (writes->ncolumns == 0 && arg - first < ncolumns)
			writes->types[column] = type;
		fits = type == writes->types[column] &&
			   (writes->guard->via_id != NO_GUARD ||
				(column == 0 ? is_height_type(type) : is_hash_type(type)));
	}
	if (!fits)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("these arguments are no place of a row of %s",
							   guard_table_name(writes->guard)),
						errhint("This function is only for reorg_guard's own triggers.")));
	writes->ncolumns = ncolumns;
}

static pg_noinline Condition *
set_up(FunctionCallInfo fcinfo, WriteEvent event, int first, int nplaces)
{
	Condition *self = fcinfo->flinfo->fn_extra;

	require_arg(fcinfo, 0, "guard_id");
	if (self == NULL)
		self = fcinfo->flinfo->fn_extra =
			MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(Condition));
	self->epoch = 0;
	self->guard_id = PG_GETARG_INT64(0);
	self->writes = writes_begin(self->guard_id, event);
	self->has_address = event == ON_DELETE && PG_NARGS() > 3 &&
						arg_base_type(fcinfo, PG_NARGS() - 2) == OIDOID &&
						arg_base_type(fcinfo, PG_NARGS() - 1) == TIDOID;
	if (self->writes != NULL)
		learn_types(self->writes, fcinfo, first, PG_NARGS() - (self->has_address ? 2 : 0),
					nplaces);
	self->deletes =
		event == ON_INSERT && self->writes != NULL ? deletes_beside(self->writes) : NULL;
	self->epoch = writes_epoch;
	return self;
}

/* The places begin at the argument "first". */
static inline Condition *
condition_of(FunctionCallInfo fcinfo, WriteEvent event, int first, int nplaces)
{
	Condition *self = fcinfo->flinfo->fn_extra;

	if (likely(self != NULL && self->epoch == writes_epoch && self->epoch != 0 &&
			   self->guard_id == PG_GETARG_INT64(0)))
		return self;
	return set_up(fcinfo, event, first, nplaces);
}

static inline Place
place_at(const Writes *writes, const NullableDatum *columns)
{
	Place place = {0};

	if (unlikely(writes->guard->via_id != NO_GUARD))
		return key_as_place(writes, columns);
	place.height = row_height(columns[0].value, columns[0].isnull, writes->types[0]);
	if (writes->ncolumns > 1)
		place.hash = row_spelling(columns[1].value, columns[1].isnull, writes->types[1]);
	return place;
}

static inline Datum
fire_once(Condition *self)
{
	bool fires = !self->has_fired;

	self->has_fired = true;
	return BoolGetDatum(fires);
}

/* A hash may be spelled in several ways. */
static bool
is_same_block(const Writes *writes, Place old, Place new)
{
	bytea *old_key;
	bytea *new_key;

	if (places_equal(old, new))
		return true;
	if (old.height != new.height || writes->guard->via_id != NO_GUARD)
		return false;
	old_key = row_key(old.hash);
	new_key = row_key(new.hash);
	return old_key == NULL ? new_key == NULL : keys_equal(old_key, new_key);
}

static void
note_move(Writes *writes, Place before, Place after)
{
	const Guard *guard = writes->guard;

	if (guard->loader_id != NO_LOADER && guard->via_id == NO_GUARD)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot change the height or the hash of a row of %s",
					guard_table_name(guard)),
			 errdetail("A named loader owns the table, so each row stays in its block."),
			 errhint("To load a block again, call reorg_rewind(). If rows are updated in "
					 "place, guard it as a state table, with reorg_guard_state_table().")));
	if (before.height == after.height && guard->via_id == NO_GUARD &&
		row_key(before.hash) == NULL)
		places_add(&writes->places[ROWS_HASHED], after);
	else
		places_add(&writes->places[ROWS_MOVED], before);
	places_add(&writes->places[ROWS_ARRIVED], after);
}

static void
note_update(Writes *writes, Place before, Place after)
{
	if (is_same_block(writes, before, after))
		places_add(&writes->places[ROWS_UPDATED], after);
	else
		note_move(writes, before, after);
}

/* Only the header of its old version tells an UPDATE that took it to another partition. */
static bool
last_row_has_moved(const Writes *deletes)
{
	ItemPointerData row = deletes->last_row;
	Relation member;
	TupleTableSlot *slot;
	bool has_moved;

	if (!ItemPointerIsValid(&row) || !guard_covers(deletes->guard, deletes->last_member))
		return false;
	member = table_open(deletes->last_member, AccessShareLock);
	slot = table_slot_create(member, NULL);
	has_moved = member->rd_rel->relkind == RELKIND_RELATION &&
				ItemPointerGetBlockNumber(&row) < RelationGetNumberOfBlocks(member) &&
				table_tuple_fetch_row_version(member, &row, SnapshotAny, slot) &&
				HeapTupleHeaderIndicatesMovedPartitions(
					ExecFetchSlotHeapTuple(slot, false, NULL)->t_data);
	ExecDropSingleTupleTableSlot(slot);
	table_close(member, NoLock);
	return has_moved;
}

/* Such an UPDATE fires the triggers of a DELETE, and then those of an INSERT. */
static bool
note_as_update(Writes *deletes, Place new)
{
	PlaceSet *deleted = &deletes->places[ROWS_DELETED];
	bool is_update;

	if (deletes->has_successor)
		ItemPointerSetInvalid(&deletes->last_row);
	deletes->has_successor = true;
	is_update = deleted->last_rows > 0 &&
				(places_equal(deleted->last, new) || last_row_has_moved(deletes));
	if (is_update)
		note_update(deletes, places_take_back(deleted), new);
	return is_update;
}

/* For a later trigger's condition: whether its deleted or inserted row is such a one. */
bool
row_is_changing_partition(int64 guard_id)
{
	const Writes *deletes = writes_find(guard_id, ON_DELETE, trigger_depth());

	return deletes != NULL && deletes->last_command == GetActiveSnapshot()->curcid &&
		   last_row_has_moved(deletes);
}

SQL_FUNCTION(reorg_guard_inserted);

/* reorg_guard.inserted(guard_id, place...) */
Datum
reorg_guard_inserted(PG_FUNCTION_ARGS)
{
	Condition *self = condition_of(fcinfo, ON_INSERT, 1, 1);
	Place place;

	if (self->writes == NULL)
		PG_RETURN_BOOL(false);
	place = place_at(self->writes, &fcinfo->args[1]);
	if (likely(self->deletes == NULL) || !note_as_update(self->deletes, place))
		places_add(&self->writes->places[ROWS_INSERTED], place);
	return fire_once(self);
}

SQL_FUNCTION(reorg_guard_deleted);

/* reorg_guard.deleted(guard_id, place... [, tableoid, ctid]) */
Datum
reorg_guard_deleted(PG_FUNCTION_ARGS)
{
	Condition *self = condition_of(fcinfo, ON_DELETE, 1, 1);
	Writes *writes = self->writes;
	Place place;

	if (writes == NULL)
		PG_RETURN_BOOL(false);
	place = place_at(writes, &fcinfo->args[1]);
	places_add(&writes->places[ROWS_DELETED], place);

	ItemPointerSetInvalid(&writes->last_row);
	writes->has_successor = false;
	if (self->has_address && place.height != UNUSABLE_HEIGHT &&
		!PG_ARGISNULL(PG_NARGS() - 1))
	{
		writes->last_command = GetActiveSnapshot()->curcid;
		writes->last_member = PG_GETARG_OID(PG_NARGS() - 2);
		writes->last_row = *(ItemPointer) PG_GETARG_POINTER(PG_NARGS() - 1);
	}
	return fire_once(self);
}

SQL_FUNCTION(reorg_guard_updated);

/* reorg_guard.updated(guard_id, was_of_chain, is_of_chain, old place..., new place...) */
Datum
reorg_guard_updated(PG_FUNCTION_ARGS)
{
	Condition *self = condition_of(fcinfo, ON_UPDATE, 3, 2);
	bool was_of_chain = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);
	bool is_of_chain = !PG_ARGISNULL(2) && PG_GETARG_BOOL(2);
	Writes *writes = self->writes;
	Place old;
	Place new;

	if (writes == NULL || (!was_of_chain && !is_of_chain))
		PG_RETURN_BOOL(false);
	old = place_at(writes, &fcinfo->args[3]);
	new = place_at(writes, &fcinfo->args[3 + writes->ncolumns]);

	if (!is_of_chain)
		places_add(&writes->places[ROWS_LEFT], old);
	else if (!was_of_chain)
		places_add(&writes->places[ROWS_ARRIVED], new);
	else
		note_update(writes, old, new);
	return fire_once(self);
}
