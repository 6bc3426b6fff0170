/*
 * tracking.c
 *	  Record a header whose row is about to go into a table of blocks.
 *
 * Such a table often has a unique height. A losing header must then neither fail
 * on the winner's row nor be upserted over it, and must not keep the winner out.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "api/tracking.h"
#include "lineage/record.h"
#include "retract/losers.h"
#include "verdict/survey.h"

/* A loader this close to the tip may see a reorg before the worker does. */
#define LEVEL_BLOCKS 16

/* What the table has at a header's height. */
typedef struct Occupants
{
	const Header *header;
	bool itself;
	bool others;
} Occupants;

static void
note_occupant(const RowGroup *group, void *arg)
{
	Occupants *found = arg;

	if (keys_equal(group->verdict->key, found->header->hash.key))
		found->itself = true;
	else
		found->others = true;
}

static Occupants
occupants(const Guard *guard, const Header *header)
{
	Occupants found = {header};

	survey(guard, height_range(header->height, header->height), note_occupant, &found);
	return found;
}

static bool
is_level(const Guard *guard)
{
	int64 tip = tip_height(guard->chain);

	return has_rows(guard, height_range(Max(tip - LEVEL_BLOCKS, 0), tip));
}

/*
 * A loader may have met an orphan, whether or not the worker saw it. It is believed
 * only if it keeps up with the chain, and replaces its own block with a new one.
 */
static bool
is_behind_follower(const Guard *guard, const Header *header)
{
	const Chain *chain = guard->chain;
	Header *rival = chain_is_followed(chain) ? canonical_at(chain, header->height) : NULL;

	if (rival == NULL || keys_equal(rival->hash.key, header->hash.key))
		return false;
	return recorded_header(chain, header->hash.key) != NULL ||
		   !occupants(guard, rival).itself || !is_level(guard);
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
	private_run("SELECT reorg_guard.note_kept_out($1, $2)",
				SQL_ARGS(int64_arg(guard->id), int64_arg(header->height)), NULL, NULL);
}

/* False if its row is not to be inserted. */
bool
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
		if (blocks_can_collide(table) || guard_is_cheap_to_probe(guard))
			make_way_for_winner(guard, header->height, blocks_can_collide(table));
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
