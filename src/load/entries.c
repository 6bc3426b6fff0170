/*
 * entries.c
 *	  Keep a job in step with its tables' watch lists.
 *
 * A list is read once. After that its changes are taken between batches. From the job's
 * position up they count at once, and a reload fetches their history below it.
 *
 * An entry that the job's own triggers make must count within that very batch. So the batch
 * is rolled back, and is fetched and written again with the entry foreseen.
 */
#include "postgres.h"

#include "dataset/insert.h"
#include "dataset/surplus.h"
#include "dataset/watch_list.h"
#include "load/entries.h"
#include "load/jobs.h"
#include "load/range.h"

/* History waits for more entries, which can then share its pass. */
#define QUIET_MS 300
#define LONGEST_WAIT_MS 10000

/* Changes may cost the ranges that are under way, or a pass over the list. */
#define BUSY_PAUSE_MS 1000
#define PAUSE_PER_WORK 4
#define LONGEST_PAUSE_MS 2000

typedef struct Entry
{
	EventTable *table;
	uint8 key[ABI_ADDRESS_BYTES];
	int64 since;
} Entry;

/* The net changes to one table's list. */
typedef struct Changes
{
	MemoryContext context;
	EventTable *table;
	List *added; /* Entry */
	AddressSet *removed;
	List *removed_addresses;
	AddressSet *retracted;
	List *retracted_addresses;
} Changes;

static Entry
entry_in(TupleTableSlot *row, EventTable *table)
{
	const bytea *address = DatumGetByteaPP(row->tts_values[0]);
	Entry entry = {table, .since = DatumGetInt64(row->tts_values[1])};

	entry_key(table, VARDATA_ANY(address), (int) VARSIZE_ANY_EXHDR(address), entry.key);
	return entry;
}

static void
add_to_list(TupleTableSlot *row, void *table)
{
	Entry entry = entry_in(row, table);

	addresses_add(entry.table->list, entry.key, entry.since);
}

static void
forget_foreseen(Job *job, int64 to)
{
	ListCell *cell;

	foreach (cell, job->lists.foreseen)
		if (((Entry *) lfirst(cell))->since <= to)
		{
			pfree(lfirst(cell));
			job->lists.foreseen = foreach_delete_current(job->lists.foreseen, cell);
		}
}

/* Have each foreseen address count only as its list says. */
static void
correct_foresight(Job *job)
{
	AddressSet *foreseen = addresses_create();
	ListCell *cell;

	foreach (cell, job->lists.foreseen)
		addresses_add(foreseen, ((Entry *) lfirst(cell))->key, 0);
	foreach (cell, job->tables)
		if (((EventTable *) lfirst(cell))->list != NULL)
			read_list(lfirst(cell), foreseen);
	forget_foreseen(job, MAX_HEIGHT);
	job->lists.has_wrong_foresight = false;
}

/* Read the lists that the job has not read yet. Called in a transaction. */
void
entries_read(Job *job)
{
	ListCell *cell;

	if (!job->lists.are_checked && job->lists.guards.count > 0)
		private_run("SELECT reorg_guard.check_lists($1)",
					SQL_ARGS(int64s_arg(job->lists.guards)), NULL, NULL);
	job->lists.are_checked = true;
	if (job->lists.has_wrong_foresight)
		correct_foresight(job);
	foreach (cell, job->tables)
	{
		EventTable *table = root_source(lfirst(cell));

		if (table->list == NULL || table->list->is_read)
			continue;
		if (table->is_list_of_history)
			private_run("SELECT address, since FROM reorg_guard.list_change WHERE "
						"(guard_id, reload_id) = ($1, $2) AND below IS NOT NULL",
						SQL_ARGS(int64_arg(table->listing.table.guard_id),
								 int64_arg(job->reload_id)),
						add_to_list, table);
		else
			read_list(table, NULL);
		table->list->is_read = true;
	}
}

static void
plan_history(Job *job)
{
	Lists *lists = &job->lists;
	int64 outcome;

	if (lists->waiting_since == 0 || !(has_passed(lists->taken_at, QUIET_MS) ||
									   has_passed(lists->waiting_since, LONGEST_WAIT_MS)))
		return;
	outcome = private_int64("SELECT reorg_guard.plan_history($1)::int::bigint",
							SQL_ARGS(int64s_arg(lists->guards)));
	if (outcome > 0)
		jobs_may_be_outdated();
	if (outcome < 0)
		lists->waiting_since = 0;
}

/* Called in a transaction, before ranges are planned. */
void
entries_look(Job *job)
{
	Lists *lists = &job->lists;

	if (lists->guards.count == 0 || job->ceiling == NO_HEIGHT || job->is_broken)
		return;
	plan_history(job);

	/* However many changes come, it gets to write between them. */
	if (GetCurrentTimestamp() >= lists->next_take &&
		(job->ranges == NIL || job->position != lists->restarted_at))
		lists->have_changed =
			private_int64("SELECT count(*) FROM unnest($1) g (id) WHERE EXISTS ("
						  "SELECT FROM reorg_guard.list_change WHERE guard_id = g.id AND "
						  "below IS NULL)",
						  SQL_ARGS(int64s_arg(lists->guards))) > 0;
}

/* DT_NOEND unless entries wait for their history. */
TimestampTz
entries_next_look(const Job *job)
{
	return job->lists.guards.count > 0 && job->lists.waiting_since != 0
			   ? TimestampTzPlusMilliseconds(GetCurrentTimestamp(), QUIET_MS / 2)
			   : DT_NOEND;
}

static void
take_change(TupleTableSlot *row, void *arg)
{
	Changes *changes = arg;
	char kind = DatumGetChar(row->tts_values[2]);
	Entry entry = entry_in(row, changes->table);
	MemoryContext caller = MemoryContextSwitchTo(changes->context);

	if (kind == 'a')
		changes->added =
			lappend(changes->added, memcpy(palloc(sizeof(Entry)), &entry, sizeof(Entry)));
	else
	{
		addresses_add(changes->removed, entry.key, 0);
		changes->removed_addresses =
			lappend(changes->removed_addresses, DatumGetByteaPCopy(row->tts_values[0]));
	}
	if (kind == 'x')
	{
		addresses_add(changes->retracted, entry.key, entry.since);
		changes->retracted_addresses =
			lappend(changes->retracted_addresses, llast(changes->removed_addresses));
	}
	MemoryContextSwitchTo(caller);
}

/* With "own_up_to", only the entries of this transaction that count by that height. */
static Changes
take_changes(EventTable *table, int64 position, int64 own_up_to)
{
	Changes changes = {CurrentMemoryContext, table, .removed = addresses_create(),
					   .retracted = addresses_create()};

	require_list_reader(table);
	private_run("SELECT * FROM reorg_guard.take_list_changes($1, $2, nullif($3, -1))",
				SQL_ARGS(int64_arg(table->listing.table.guard_id), int64_arg(position),
						 int64_arg(own_up_to)),
				take_change, &changes);
	return changes;
}

static void
follow_removals(const Job *job, const Changes *changes)
{
	EventTable *table = changes->table;
	ArrayBuildState *addresses = initArrayResult(BYTEAOID, CurrentMemoryContext, false);
	Int64List heights = {0};
	ListCell *cell;

	/* A list may have an address twice. */
	read_list(table, changes->removed);
	foreach (cell, changes->removed_addresses)
	{
		uint8 key[ABI_ADDRESS_BYTES];

		entry_key(table, VARDATA(lfirst(cell)), (int) VARSIZE(lfirst(cell)) - VARHDRSZ,
				  key);
		accumArrayResult(addresses, PointerGetDatum(lfirst(cell)), false, BYTEAOID, NULL);
		int64s_append(&heights, addresses_since(table->list, key));
	}
	private_run("SELECT reorg_guard.forget_entries($1, $2, $3)",
				SQL_ARGS(int64_arg(table->listing.table.guard_id),
						 built_array_arg(addresses), int64s_arg(heights)),
				NULL, NULL);
	if (changes->retracted_addresses == NIL)
		return;
	(void) lock_tables(job->tables, (Rows){&(Row){table}, 1});
	remove_rows_of_entries(table, changes->retracted, changes->retracted_addresses);
}

/* Called in a transaction that has its loader's lock. */
void
entries_take(Job *job)
{
	Lists *lists = &job->lists;
	const Range *last = job->ranges ? llast(job->ranges) : NULL;
	int64 fetched = last ? last->fetch->to : job->cursor - 1;
	TimestampTz began = GetCurrentTimestamp();
	ListCell *outer;
	ListCell *inner;

	foreach (outer, job->tables)
	{
		EventTable *table = lfirst(outer);
		Changes changes =
			table->list ? take_changes(table, job->position, NO_HEIGHT) : (Changes){0};

		foreach (inner, changes.added)
		{
			const Entry *entry = lfirst(inner);

			addresses_add(table->list, entry->key, entry->since);
			if (Max(entry->since, job->position) <= fetched)
			{
				job_restart(job, job->position);
				lists->restarted_at = job->position;
				fetched = NO_HEIGHT;
			}
		}
		if (changes.removed_addresses != NIL)
			follow_removals(job, &changes);
	}
	lists->taken_at = GetCurrentTimestamp();
	lists->waiting_since = lists->waiting_since ? lists->waiting_since : began;
	lists->next_take = Min(lists->taken_at + PAUSE_PER_WORK * (lists->taken_at - began),
						   TimestampTzPlusMilliseconds(lists->taken_at, LONGEST_PAUSE_MS));
	if (last != NULL && job->position + NEAR_THE_TIP < job->loading->tip)
		lists->next_take = TimestampTzPlusMilliseconds(lists->next_take, BUSY_PAUSE_MS);
}

static int
compare_entries(const ListCell *one, const ListCell *other)
{
	return memcmp(((Entry *) lfirst(one))->key, ((Entry *) lfirst(other))->key,
				  ABI_ADDRESS_BYTES);
}

static int
compare_cells(const void *one, const void *other)
{
	return compare_entries(one, other);
}

/* Whether any was foreseen up to a height, and the triggers have not made it after all. */
static bool
has_unmade(const Job *job, List *made, int64 to)
{
	ListCell *cell;

	list_sort(made, compare_entries);
	foreach (cell, job->lists.foreseen)
		if (((Entry *) lfirst(cell))->since <= to &&
			(made == NIL || bsearch(cell, made->elements, list_length(made),
									sizeof(ListCell), compare_cells) == NULL))
			return true;
	return false;
}

/*
 * Called at the end of a batch. If it is false, the batch must be rolled back, and the job
 * surveyed again.
 */
bool
entries_were_foreseen(Job *job, int64 from, int64 to)
{
	List *made = NIL;
	bool were_all = true;
	ListCell *cell;

	foreach (cell, job->tables)
		if (((EventTable *) lfirst(cell))->list != NULL)
			made = list_concat(made, take_changes(lfirst(cell), from, to).added);
	if (has_unmade(job, made, to))
	{
		job->lists.has_wrong_foresight = true;
		return false;
	}
	foreach (cell, made)
	{
		const Entry *entry = lfirst(cell);
		MemoryContext caller;

		if (addresses_contain(entry->table->list, entry->key, Max(entry->since, from)))
			continue;
		were_all = false;
		addresses_add(entry->table->list, entry->key, entry->since);
		caller = MemoryContextSwitchTo(job->context);
		job->lists.foreseen = lappend(job->lists.foreseen,
									  memcpy(palloc(sizeof(Entry)), entry, sizeof(Entry)));
		MemoryContextSwitchTo(caller);
	}
	if (were_all)
		forget_foreseen(job, to);
	if (made != NIL && job->lists.waiting_since == 0)
		job->lists.waiting_since = GetCurrentTimestamp();

	/* The batch's other changes count from a later block, perhaps the very next. */
	job->lists.have_changed =
		were_all && private_int64("SELECT EXISTS (SELECT FROM reorg_guard.list_change WHERE"
								  " guard_id = ANY ($1) AND below IS NULL AND"
								  " xid = pg_current_xact_id())::int::bigint",
								  SQL_ARGS(int64s_arg(job->lists.guards))) > 0;

	/* Whatever is fetched ahead of such batches is in vain. */
	job->most_ranges = made != NIL ? 1 : Min(2 * job->most_ranges, MOST_RANGES_OF_JOB);
	return were_all;
}
