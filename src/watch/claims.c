/*
 * claims.c
 *	  The heights that this transaction has claimed for each loader.
 *
 * A named loader's rows must commit with the batch that they belong to. Otherwise a crash
 * between the two leaves a batch with no rows, or rows that will be loaded again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/loader.h"
#include "watch/claims.h"

typedef enum EntryKind
{
	CLAIMED,
	TAKEN_BACK, /* by a rewind, with any rows */
	OWED		/* written, and to be claimed before the commit */
} EntryKind;

typedef struct Entry
{
	EntryKind kind;
	int64 loader_id;
	int64 guard_id; /* of the table, if it is owed */
	int64 from;
	int64 to;
	SubTransactionId subtransaction;
} Entry;

/* In order, in TopTransactionContext. */
static List *entries = NIL;

/* A loader's batches, and its headers, each follow on from its last. */
static bool
extend_last(Entry added)
{
	for (int i = list_length(entries) - 1; i >= 0; i--)
	{
		Entry *last = list_nth(entries, i);

		if (last->subtransaction != added.subtransaction || last->kind == TAKEN_BACK)
			return false;
		if (last->kind != added.kind || last->loader_id != added.loader_id)
			continue;
		if (last->to + 1 != added.from || last->guard_id != added.guard_id)
			return false;
		last->to = added.to;
		return true;
	}
	return false;
}

static void
add_entry(Entry added)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	Assert(added.loader_id != NO_LOADER && added.from <= added.to);
	added.subtransaction = GetCurrentSubTransactionId();
	if (!extend_last(added))
		entries = lappend(entries, memcpy(palloc(sizeof(Entry)), &added, sizeof(Entry)));
	MemoryContextSwitchTo(caller);
}

void
claim_heights(int64 loader_id, int64 from, int64 to)
{
	add_entry((Entry){CLAIMED, loader_id, NO_GUARD, from, to});
}

void
claims_take_back(int64 loader_id, int64 from)
{
	add_entry((Entry){TAKEN_BACK, loader_id, NO_GUARD, from, MAX_HEIGHT});
}

/*
 * A row of a table of blocks is what records its header, so it must come before its claim.
 */
void
require_claim_by_commit(const Guard *guard, int64 height)
{
	add_entry((Entry){OWED, guard->loader_id, guard->id, height, height});
}

/* The latest claim or rewind of that height, of the entries from "first" on. Or NULL. */
static const Entry *
latest_at(int64 loader_id, int64 height, int first)
{
	for (int i = list_length(entries) - 1; i >= first; i--)
	{
		const Entry *entry = list_nth(entries, i);

		if (entry->kind != OWED && entry->loader_id == loader_id && entry->from <= height &&
			entry->to >= height)
			return entry;
	}
	return NULL;
}

bool
is_claimed(int64 loader_id, int64 height)
{
	const Entry *latest = latest_at(loader_id, height, 0);

	return latest != NULL && latest->kind == CLAIMED;
}

void
refuse_unclaimed(int64 guard_id, int64 height)
{
	Guard *guard = guard_by_id(guard_id, RegisterSnapshot(GetLatestSnapshot()));
	Loader *loader = loader_by_id(guard->chain, guard->loader_id);
	const char *name = loader ? loader->name : "";

	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("cannot write height %lld of %s outside a batch", (long long) height,
				guard_table_name(guard)),
		 errdetail("Loader \"%s\" owns the table. This transaction has not claimed that "
				   "height, and the row is not of a canonical block that is missing.",
				   name),
		 loader && loader->loads_events
			 ? errhint(
				   "Only the worker loads it. reorg_reload(%s, from_height, to_height) has "
				   "it load them again.",
				   quote_literal_cstr(guard_table_name(guard)))
			 : errhint(
				   "Call reorg_advance(%s, %s, ...) first, in the same transaction, and "
				   "not in autocommit mode. To load a height again, call reorg_rewind().",
				   quote_literal_cstr(guard->chain->name), quote_literal_cstr(name))));
}

/* A claim from before the row was written counts, unless a rewind has come between. */
static void
check_owed(int place)
{
	const Entry *owed = list_nth(entries, place);

	for (int64 height = owed->from; height <= owed->to;)
	{
		const Entry *latest = latest_at(owed->loader_id, height, place);

		if (latest == NULL && is_claimed(owed->loader_id, height))
			latest = latest_at(owed->loader_id, height, 0);
		if (latest == NULL)
			refuse_unclaimed(owed->guard_id, height);
		else
			height = latest->to + 1;
	}
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		entries = NIL;
	foreach (cell, entries)
		if (((Entry *) lfirst(cell))->kind == OWED)
			check_owed(foreach_current_index(cell));
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId ended, SubTransactionId parent,
					  void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && entries != NIL &&
		   ((Entry *) llast(entries))->subtransaction >= ended)
		entries = list_delete_last(entries);
}

void
claims_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
