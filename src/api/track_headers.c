/*
 * track_headers.c
 *	  Record the header in each row that is inserted into a table of blocks.
 *
 * The trigger fires BEFORE each row, so that the block it replaces has left the
 * table by the time a unique index on the height is checked. A losing header
 * must neither fail on the winner's row nor be upserted over it, and must not keep
 * the winner out.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "api/tracked_row.h"
#include "catalog/endpoint.h"
#include "catalog/guard_relation.h"
#include "catalog/triggers.h"
#include "catalog/worker_state.h"
#include "lineage/record.h"
#include "retract/dependents.h"
#include "retract/holes.h"
#include "verdict/survey.h"

/* A loader this close to the tip may see a reorg before the worker does. */
#define LEVEL_BLOCKS 16

/* Lasts for one statement. */
typedef struct TrackedTable
{
	Guard *guard;	  /* with its chain locked */
	int64 risky_keys; /* on which two blocks can collide; -1 until it is needed */
} TrackedTable;

typedef struct Tracker
{
	TrackedTable tracked;
	char *chain_name;
	HeaderReader *reader;
} Tracker;

static Tracker *
create_tracker(const TriggerData *trigger)
{
	Tracker *tracker = palloc(sizeof(Tracker));
	Guard *guard = guard_of_trigger(trigger, GUARD_HEADERS);

	*tracker = (Tracker){
		{guard, -1}, guard->chain->name, header_reader(guard, trigger->tg_relation)};
	return tracker;
}

/* What the table has at a header's height. */
typedef struct Occupants
{
	const Header *header;
	bool has_hashes; /* otherwise a height names its block */
	bool itself;
	bool others;
} Occupants;

static void
note_occupant(const RowGroup *group, void *arg)
{
	Occupants *found = arg;

	if (!found->has_hashes ||
		keys_equal(spelling_key(group->spelling), found->header->hash.key))
		found->itself = true;
	else
		found->others = true;
}

static Occupants
occupants(const Guard *guard, const Header *header)
{
	Occupants found = {header, guard->hash_column != NULL};

	survey(guard, height_range(header->height, header->height), JUST_READING, note_occupant,
		   &found);
	return found;
}

static bool
is_level(const Guard *guard)
{
	int64 tip = tip_height(guard->chain);

	return has_rows(guard, height_range(Max(tip - LEVEL_BLOCKS, 0), tip));
}

/* Whether the worker runs, and a node that it hears has our chain up to this height. */
static bool
node_vouches_for(const Chain *chain, int64 height)
{
	FollowSettings *settings = follow_settings(chain->id);
	WorkerPhase phase;
	ListCell *cell;

	if (settings == NULL || worker_pid(MyDatabaseId, &phase) == 0)
		return false;
	foreach (cell, settings->endpoints)
		if (agreeing_height(((Endpoint *) lfirst(cell))->id) >= height)
			return true;
	return false;
}

/*
 * A loader may have met an orphan, whether or not the worker saw it. It is believed only
 * where no node is heard, if it keeps up with the chain and replaces its own block.
 */
static bool
is_behind_follower(const Guard *guard, const Header *header)
{
	const Chain *chain = guard->chain;
	Header *rival = chain_is_followed(chain) ? canonical_at(chain, header->height) : NULL;

	if (rival == NULL || keys_equal(rival->hash.key, header->hash.key))
		return false;
	return header_by_key(chain, header->hash.key) != NULL ||
		   node_vouches_for(chain, header->height) || !occupants(guard, rival).itself ||
		   !is_level(guard);
}

static bool
blocks_can_collide(TrackedTable *table)
{
	if (table->risky_keys < 0)
		table->risky_keys = private_int64(
			"SELECT count(*) FROM reorg_guard.guard g, reorg_guard.risky_keys("
			"g.tbl, g.height_column, g.hash_column) WHERE g.id = $1",
			SQL_ARGS(int64_arg(table->guard->id)));
	return table->risky_keys > 0;
}

/* Did a trigger of this statement write its row? An upsert may not touch such a row. */
static bool
was_just_restored(const Guard *guard, const Header *header)
{
	Chain earlier_chain = *guard->chain;
	Guard earlier = *guard;
	bool restored;

	if (!occupants(guard, header).itself)
		return false;
	push_snapshot_before_triggers();
	earlier_chain.snapshot = GetActiveSnapshot();
	earlier.chain = &earlier_chain;
	restored = !occupants(&earlier, header).itself;
	PopActiveSnapshot();
	return restored;
}

static void
keep_out(const Guard *guard, const Header *header)
{
	ereport(NOTICE,
			(errmsg("block %s is recorded but not inserted: another is at height %lld",
					header->hash.text, (long long) header->height)));
	note_kept_out(guard, header->height);
}

/* False if its row is not to be inserted. */
static bool
record_tracked(TrackedTable *table, Header *header)
{
	const Guard *guard = table->guard;
	Header *canonical;

	header->late = is_behind_follower(guard, header);
	if (record_header(guard->chain, header)->outcome == OUTCOME_DUPLICATE &&
		guard->restore && was_just_restored(guard, header))
		return false;
	if (!has_rivals(guard->chain, header->height, header->height))
		return true;

	canonical = canonical_at(guard->chain, header->height);
	if (canonical != NULL && keys_equal(canonical->hash.key, header->hash.key))
	{
		/*
		 * A loser's own row may still win, and is left to the sweep unless it is in the
		 * way.
		 */
		if (blocks_can_collide(table) || guard_is_cheap_to_probe(guard))
			evict_losers(guard, height_range(header->height, header->height),
						 blocks_can_collide(table));
		return true;
	}
	if (!blocks_can_collide(table))
		return true;

	/* A late header may be the first sign of a reorg that the worker is about to see. */
	if ((canonical == NULL || header->late) && !occupants(guard, header).others)
		return true;
	keep_out(guard, header);
	return false;
}

SQL_FUNCTION(reorg_guard_track_header);

Datum
reorg_guard_track_header(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Tracker *tracker = fcinfo->flinfo->fn_extra;
	bool is_update;
	HeapTuple row;
	Header *header;
	Chain *chain;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("reorg_guard.track_header() must be fired for each new row")));
	is_update = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event);
	row = is_update ? trigger->tg_newtuple : trigger->tg_trigtuple;
	if (lineage_is_replicated_too())
		return PointerGetDatum(row);
	if (tracker == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		fcinfo->flinfo->fn_extra = tracker = create_tracker(trigger);
		MemoryContextSwitchTo(caller);
	}

	chain = chain_lock(tracker->chain_name);
	tracker->tracked.guard->chain = chain;
	header = header_in_row(tracker->reader,
						   is_update ? trigger->tg_newslot : trigger->tg_trigslot);

	/* The follower will record this block, with its hash and its parent's. */
	if ((header->parent.key == NULL || tracker->tracked.guard->hash_column == NULL) &&
		chain_is_followed(chain))
		return PointerGetDatum(row);

	return PointerGetDatum(record_tracked(&tracker->tracked, header) ? row : NULL);
}
