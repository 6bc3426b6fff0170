/*
 * sources.c
 *	  Pass the rows that an aggregate's source gains or loses on to it.
 *
 * As in conditions.c, a trigger's condition keeps each row, and is true only for the first.
 * So the trigger fires once, when the statement has ended. That reaches every partition,
 * and keeps COPY's batches. If statements nest, or one has several events, the last to end
 * passes on the rows of all. So rows are never applied by a subtransaction that could be
 * rolled back without them.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "aggregate/apply.h"
#include "base/query.h"
#include "catalog/guard.h"
#include "catalog/triggers.h"
#include "watch/conditions.h"
#include "watch/sources.h"
#include "watch/writes.h"

/* The arguments of reorg_guard.collect(). An UPDATE's new row follows its old one. */
enum
{
	ARG_AGGREGATE_ID,
	ARG_SOURCE_ID,
	ARG_EVENT,
	ARG_TABLE,
	ARG_ROW
};

typedef struct Pending
{
	int64 aggregate_id;
	WriteEvent event;
	Change change;
	SubTransactionId subtransaction;
	bool is_due;		 /* the statements of its rows have ended */
	ResourceOwner owner; /* of its files */
} Pending;

/* In TopTransactionContext. */
static List *pendings = NIL;
static bool is_holding_back = false;

static void
at_transaction_end(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		if (pendings != NIL)
			elog(ERROR, "rows have not reached their aggregate");
		return;
	}
	pendings = NIL;
	is_holding_back = false;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	ListCell *cell;

	foreach (cell, pendings)
	{
		Pending *pending = lfirst(cell);

		if (pending->subtransaction >= ended && event == SUBXACT_EVENT_ABORT_SUB)
			pendings = foreach_delete_current(pendings, cell);
		else if (pending->subtransaction >= ended && event == SUBXACT_EVENT_COMMIT_SUB)
		{
			pending->subtransaction = parent;
			ResourceOwnerNewParent(pending->owner,
								   ResourceOwnerGetParent(CurTransactionResourceOwner));
		}
	}
}

void
sources_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}

static Pending
pending_now(int64 aggregate_id, int64 source_id, WriteEvent event)
{
	bool is_update = event == ON_UPDATE ||
					 (event != ON_MEMBERS_CHANGE && row_is_changing_partition(source_id));
	Change change = {.source_id = source_id,
					 .is_update = is_update,
					 .may_be_retention = !is_update && !retraction_is_under_way()};

	return (Pending){aggregate_id, event, change, GetCurrentSubTransactionId()};
}

static Pending *
find_pending(Pending wanted)
{
	ListCell *cell;

	foreach (cell, pendings)
	{
		Pending *one = lfirst(cell);

		if (one->aggregate_id == wanted.aggregate_id &&
			one->change.source_id == wanted.change.source_id &&
			one->event == wanted.event &&
			one->change.is_update == wanted.change.is_update &&
			one->change.may_be_retention == wanted.change.may_be_retention &&
			one->subtransaction == wanted.subtransaction)
			return one;
	}
	return NULL;
}

static Pending *
add_pending(Pending wanted, Oid source)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	ResourceOwner owner = CurrentResourceOwner;
	Pending *pending = palloc(sizeof(Pending));

	*pending = wanted;
	CurrentResourceOwner = pending->owner =
		ResourceOwnerCreate(CurTransactionResourceOwner, "reorg_guard rows");
	pending->change.came = rows_create(source);
	pending->change.went = rows_create(source);
	CurrentResourceOwner = owner;
	pendings = lappend(pendings, pending);
	MemoryContextSwitchTo(caller);
	return pending;
}

static void
keep_row(EphemeralNamedRelation rows, Datum row)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(row);

	tuplestore_puttuple(
		rows->reldata,
		&(HeapTupleData){HeapTupleHeaderGetDatumLength(header), .t_data = header});
}

/*
 * An UPDATE that moves a row to another partition fires the triggers of a DELETE and an
 * INSERT. PostgreSQL then tests the partitioned table's UPDATE trigger too, but fires none.
 */
static bool
is_for_partitioned_table(FunctionCallInfo fcinfo)
{
	Node *row = llast(((FuncExpr *) fcinfo->flinfo->fn_expr)->args);

	while (IsA(row, ConvertRowtypeExpr))
		row = (Node *) ((ConvertRowtypeExpr *) row)->arg;
	return get_rel_relkind(get_typ_typrelid(exprType(row))) == RELKIND_PARTITIONED_TABLE;
}

/* Anyone may name the function. But only a trigger's condition can read NEW.tableoid. */
static Oid
checked_source(FunctionCallInfo fcinfo, Pending wanted)
{
	const FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	const Var *table = list_nth(call->args, ARG_TABLE);
	const Guard *source = guard_read(wanted.change.source_id, LATEST);
	bool is_sound =
		IsA(table, Var) && (table->varno == INNER_VAR || table->varno == OUTER_VAR) &&
		table->varattno == TableOidAttributeNumber &&
		PG_NARGS() == ARG_ROW + 1 + (wanted.event == ON_UPDATE) && source != NULL &&
		guard_covers(source, PG_GETARG_OID(ARG_TABLE)) &&
		int64s_contain(aggregates_of(wanted.change.source_id), wanted.aggregate_id);

	for (int arg = ARG_ROW; arg < PG_NARGS() && is_sound; arg++)
		is_sound =
			get_fn_expr_argtype(fcinfo->flinfo, arg) == get_rel_type_id(source->relid);
	if (!is_sound)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("reorg_guard.collect() is only for reorg_guard's own triggers")));
	return source->relid;
}

/* Of one call of collect() in one statement. */
typedef struct Collector
{
	Pending checked;
	Oid source; /* InvalidOid if a publisher or another trigger does the work */
} Collector;

SQL_FUNCTION(reorg_guard_collect);

/* reorg_guard.collect(aggregate_id, source_id, event, tableoid, row [, row]) */
Datum
reorg_guard_collect(PG_FUNCTION_ARGS)
{
	Pending wanted =
		pending_now(PG_GETARG_INT64(ARG_AGGREGATE_ID), PG_GETARG_INT64(ARG_SOURCE_ID),
					PG_GETARG_INT32(ARG_EVENT));
	Collector *self = fcinfo->flinfo->fn_extra;
	Pending *pending = find_pending(wanted);
	bool is_first = pending == NULL || pending->is_due;

	if (self == NULL || self->checked.aggregate_id != wanted.aggregate_id ||
		self->checked.change.source_id != wanted.change.source_id ||
		self->checked.event != wanted.event)
	{
		Collector checked = {wanted,
							 lineage_is_replicated_too() || is_for_partitioned_table(fcinfo)
								 ? InvalidOid
								 : checked_source(fcinfo, wanted)};

		self = fcinfo->flinfo->fn_extra =
			MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Collector));
		*self = checked;
	}
	if (!OidIsValid(self->source))
		PG_RETURN_BOOL(false);
	pending = pending ? pending : add_pending(wanted, self->source);
	pending->is_due = false;
	if (wanted.event != ON_INSERT)
		keep_row(pending->change.went, PG_GETARG_DATUM(ARG_ROW));
	if (wanted.event != ON_DELETE)
		keep_row(pending->change.came, PG_GETARG_DATUM(PG_NARGS() - 1));
	PG_RETURN_BOOL(is_first && !is_holding_back);
}

/* Unless some of its rows are of a statement that has yet to end. */
static void
apply_due(int64 aggregate_id)
{
	List *ready = NIL;
	List *changes = NIL;
	ListCell *cell;

	foreach (cell, pendings)
	{
		Pending *pending = lfirst(cell);

		if (pending->aggregate_id != aggregate_id)
			continue;
		if (!pending->is_due || pending->subtransaction != GetCurrentSubTransactionId())
			return;
		ready = lappend(ready, pending);
		changes = lappend(changes, &pending->change);
	}
	if (ready == NIL)
		return;
	foreach (cell, ready)
		pendings = list_delete_ptr(pendings, lfirst(cell));
	apply_changes(aggregate_id, changes);
	foreach (cell, ready)
	{
		Pending *pending = lfirst(cell);

		rows_free(pending->change.came);
		rows_free(pending->change.went);
		ResourceOwnerDelete(pending->owner);
	}
	list_free_deep(ready);
}

/* Of this subtransaction. With NO_GUARD, for every aggregate and source. */
static void
apply_all(int64 aggregate_id, int64 source_id, WriteEvent event)
{
	Int64List aggregates = {0};
	ListCell *cell;

	foreach (cell, pendings)
	{
		Pending *pending = lfirst(cell);

		if (pending->event == event &&
			pending->subtransaction == GetCurrentSubTransactionId() &&
			(aggregate_id == NO_GUARD || (pending->aggregate_id == aggregate_id &&
										  pending->change.source_id == source_id)))
		{
			pending->is_due = true;
			int64s_append(&aggregates, pending->aggregate_id);
		}
	}
	for (int i = 0; i < aggregates.count; i++)
		apply_due(aggregates.items[i]);
}

SQL_FUNCTION(reorg_guard_pass_on);

/* It fires after the trigger that has found out whether a DELETE was retention. */
Datum
reorg_guard_pass_on(PG_FUNCTION_ARGS)
{
	const TriggerData *data = (TriggerData *) fcinfo->context;
	int64 aggregate_id;
	int64 source_id;

	if (!CALLED_AS_TRIGGER(fcinfo) || data->tg_trigger->tgnargs != 2)
		elog(ERROR, "not called as a trigger with two arguments");
	aggregate_id = strtoll(data->tg_trigger->tgargs[0], NULL, 10);
	source_id = strtoll(data->tg_trigger->tgargs[1], NULL, 10);

	apply_all(aggregate_id, source_id,
			  TRIGGER_FIRED_BY_INSERT(data->tg_event)	? ON_INSERT
			  : TRIGGER_FIRED_BY_UPDATE(data->tg_event) ? ON_UPDATE
														: ON_DELETE);
	return PointerGetDatum(NULL);
}

/*
 * For a caller that only inserts, and runs nobody's code, until it calls sources_pass_on().
 */
void
sources_hold_back(void)
{
	is_holding_back = true;
}

void
sources_pass_on(void)
{
	is_holding_back = false;
	apply_all(NO_GUARD, NO_GUARD, ON_INSERT);
}

/* In its source's shape, and with no pointer to a file that is about to go. */
static void
read_member(Oid relid, EphemeralNamedRelation rows)
{
	Relation source = table_open(rows->md.reliddesc, AccessShareLock);
	Relation member = table_open(relid, AccessShareLock);
	TupleConversionMap *map =
		convert_tuples_by_name(RelationGetDescr(member), RelationGetDescr(source));
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard member", ALLOCSET_DEFAULT_SIZES);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(member, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(member, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		HeapTuple row =
			toast_flatten_tuple(ExecCopySlotHeapTuple(slot), RelationGetDescr(member));

		CHECK_FOR_INTERRUPTS();
		tuplestore_puttuple(rows->reldata, map ? execute_attr_map_tuple(row, map) : row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(scratch);
	table_close(member, NoLock);
	table_close(source, NoLock);
}

static void
read_members(int64 source_id, List *members, bool are_leaving)
{
	Int64List aggregates =
		lineage_is_replicated_too() ? (Int64List){0} : aggregates_of(source_id);
	ListCell *cell;

	CommandCounterIncrement();
	for (int i = 0; i < aggregates.count; i++)
	{
		Pending wanted = pending_now(aggregates.items[i], source_id, ON_MEMBERS_CHANGE);
		Pending *pending = find_pending(wanted);

		pending =
			pending ? pending : add_pending(wanted, guard_read(source_id, LATEST)->relid);
		pending->is_due = false;
		foreach (cell, members)
			if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
				read_member(lfirst_oid(cell),
							are_leaving ? pending->change.went : pending->change.came);
	}
}

/* These tables are about to lose their rows, or to take them away. */
void
source_note_leaving(int64 source_id, List *members)
{
	read_members(source_id, members, true);
}

/* Once they have, and it is known whether that was retention. */
void
sources_apply_leaving(void)
{
	apply_all(NO_GUARD, NO_GUARD, ON_MEMBERS_CHANGE);
}

void
source_take_joining(int64 source_id, List *members)
{
	read_members(source_id, members, false);
	apply_all(NO_GUARD, NO_GUARD, ON_MEMBERS_CHANGE);
}
