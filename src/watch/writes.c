/*
 * writes.c
 *	  What the statements that are under way have done to guarded tables.
 *
 * Rows are noted here as they are written, and reported when their statement ends. Only the
 * subtransaction that noted them reports them, so that both are rolled back together.
 *
 * Anyone can call the functions that note rows. But only a real trigger reports them, and
 * only those of its own event, so nobody can claim a write that they have no right to make.
 * Inserts that are left to the same command's deletes must have been reported by the
 * commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/query.h"
#include "catalog/triggers.h"
#include "watch/writes.h"

/* A DELETE of our own that is running. What its triggers write is not ours. */
typedef struct Retraction
{
	List *relids;
	int depth;
	SubTransactionId subtransaction;
} Retraction;

uint64 writes_epoch = 0;

/* All in TopTransactionContext. */
static List *unreported = NIL;
static List *removed = NIL;
static List *retractions = NIL;

void
retraction_begin(List *relids)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Retraction *retraction = palloc(sizeof(Retraction));

	*retraction =
		(Retraction){list_copy(relids), trigger_depth(), GetCurrentSubTransactionId()};
	retractions = lappend(retractions, retraction);
	writes_epoch++;
	MemoryContextSwitchTo(caller);
}

/* An error ends it too. */
void
retraction_end(void)
{
	Retraction *retraction;

	Assert(retractions != NIL);
	retraction = llast(retractions);
	retractions = list_delete_last(retractions);
	list_free(retraction->relids);
	pfree(retraction);
	writes_epoch++;
}

/* Of any table, and with whatever that sets off. */
bool
retraction_is_under_way(void)
{
	return retractions != NIL;
}

static bool
is_retracting(const Guard *guard)
{
	const Retraction *retraction = retractions ? llast(retractions) : NULL;

	return retraction != NULL && retraction->depth == trigger_depth() &&
		   list_member_oid(retraction->relids, guard->relid);
}

/* NULL if it has neither deleted nor updated any. */
Removed *
removed_from(int64 guard_id)
{
	ListCell *cell;

	foreach (cell, removed)
		if (((Removed *) lfirst(cell))->guard_id == guard_id)
			return lfirst(cell);
	return NULL;
}

static void
note_removing(const Writes *writes)
{
	Removed *entry = removed_from(writes->guard_id);

	if (entry == NULL)
	{
		entry = palloc0(sizeof(Removed));
		entry->guard_id = writes->guard_id;
		removed = lappend(removed, entry);
	}
	entry->command = writes->command;
}

/* Those of the statement at this depth, or NULL. */
Writes *
writes_find(int64 guard_id, WriteEvent event, int depth)
{
	ListCell *cell;

	foreach (cell, unreported)
	{
		Writes *writes = lfirst(cell);

		if (writes->guard_id == guard_id && writes->event == event &&
			writes->depth == depth &&
			writes->subtransaction == GetCurrentSubTransactionId())
			return writes;
	}
	return NULL;
}

/* What the same command has deleted and has yet to report, or NULL. */
Writes *
deletes_beside(const Writes *inserts)
{
	Writes *deletes = writes_find(inserts->guard_id, ON_DELETE, inserts->depth);

	Assert(inserts->event == ON_INSERT);
	if (deletes == NULL || deletes->command != inserts->command)
		return NULL;
	deletes->has_inserts = true;
	return deletes;
}

static bool
has_inserts_beside(const Writes *deletes)
{
	const Writes *inserts = writes_find(deletes->guard_id, ON_INSERT, deletes->depth);

	return inserts != NULL && inserts->command == deletes->command;
}

/* NULL unless some statement has noted writes to it. */
const Guard *
guard_being_written(int64 guard_id)
{
	ListCell *cell;

	foreach (cell, unreported)
		if (((Writes *) lfirst(cell))->guard_id == guard_id)
			return ((Writes *) lfirst(cell))->guard;
	return NULL;
}

/* A restore of the schema alone brings triggers and no guards. */
static Guard *
guard_to_watch(int64 guard_id, WriteEvent event)
{
	Snapshot now = RegisterSnapshot(GetLatestSnapshot());
	Guard *guard = guard_find(guard_id, now);

	UnregisterSnapshot(now);
	if (guard == NULL || !guard->active || guard->kind == GUARD_STATE ||
		(event == ON_DELETE && is_retracting(guard)) || lineage_is_replicated_too())
		return NULL;
	return guard;
}

/* Unless they are begun. NULL if there is nothing to watch. */
Writes *
writes_begin(int64 guard_id, WriteEvent event)
{
	Writes *writes = writes_find(guard_id, event, trigger_depth());
	MemoryContext context;
	MemoryContext caller;
	Guard *guard;

	if (writes != NULL)
		return writes;
	context = AllocSetContextCreate(TopTransactionContext, "reorg_guard writes",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	guard = guard_to_watch(guard_id, event);
	if (guard != NULL)
	{
		writes = palloc(sizeof(Writes));
		*writes = (Writes){context,
						   guard_id,
						   guard,
						   event,
						   GetCurrentSubTransactionId(),
						   trigger_depth(),
						   GetActiveSnapshot()->curcid};
		for (int i = 0; i < EFFECTS; i++)
			writes->places[i].context = context;

		MemoryContextSwitchTo(TopTransactionContext);
		unreported = lappend(unreported, writes);
		if (event != ON_INSERT)
			note_removing(writes);
		writes_epoch++;
	}
	MemoryContextSwitchTo(caller);
	if (guard == NULL)
		MemoryContextDelete(context);
	return writes;
}

/*
 * The next to report, or NULL. With NO_GUARD, of any guard. Those below the depth are of a
 * statement that is still going on, and whose trigger has run this one.
 */
Writes *
writes_take(int64 guard_id, WriteEvent event, int from_depth)
{
	ListCell *cell;

	foreach (cell, unreported)
	{
		Writes *writes = lfirst(cell);

		if ((guard_id == NO_GUARD || writes->guard_id == guard_id) &&
			writes->event == event && writes->depth >= from_depth &&
			writes->subtransaction == GetCurrentSubTransactionId() &&
			(event != ON_INSERT || deletes_beside(writes) == NULL))
		{
			unreported = list_delete_cell(unreported, cell);
			writes_epoch++;
			if (event == ON_DELETE)
				writes->has_inserts |= has_inserts_beside(writes);
			return writes;
		}
	}
	return NULL;
}

void
writes_free(Writes *writes)
{
	for (int i = 0; i < EFFECTS; i++)
		places_end(&writes->places[i]);
	MemoryContextDelete(writes->context);
}

/* What is left was of a statement that failed, or of none. An abort closes its files. */
static void
forget_writes(SubTransactionId since, bool is_abort)
{
	ListCell *cell;

	foreach (cell, unreported)
	{
		Writes *writes = lfirst(cell);

		if (writes->subtransaction < since)
			continue;
		if (writes->has_inserts && !is_abort)
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("rows were noted as deleted from %s, and none was",
								   guard_table_name(writes->guard)),
							errhint("Only reorg_guard's own triggers may call "
									"reorg_guard.deleted().")));
		unreported = foreach_delete_current(unreported, cell);
		writes_epoch++;
		if (!is_abort)
			writes_free(writes);
	}
	while (retractions != NIL &&
		   ((Retraction *) llast(retractions))->subtransaction >= since)
		retraction_end();
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	forget_writes(TopSubTransactionId,
				  event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE);
	Assert(unreported == NIL && retractions == NIL);
	removed = NIL;
	writes_epoch++;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	if (event == SUBXACT_EVENT_PRE_COMMIT_SUB || event == SUBXACT_EVENT_ABORT_SUB)
		forget_writes(ended, event == SUBXACT_EVENT_ABORT_SUB);
}

void
writes_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
