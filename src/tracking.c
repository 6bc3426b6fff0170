/*
 * tracking.c
 *	  Record a header whose row is about to go into a table of blocks.
 *
 * Such a table often has a unique height. A losing header must then neither fail
 * on the winner's row nor be upserted over it, and must not keep the winner out.
 */
#include "postgres.h"

#include "record.h"
#include "retract.h"
#include "tracking.h"

/* What the table has at a header's height. */
typedef struct Occupants
{
	const Header *header;
	bool itself;
	bool winner; /* if that is another block */
	bool loser;
} Occupants;

static void
note_occupant(const RowGroup *group, void *arg)
{
	Occupants *found = arg;

	if (keys_equal(group->verdict->key, found->header->hash.key))
		found->itself = true;
	else if (group->verdict->proven)
		found->winner = true;
	else
		found->loser = true;
}

static Occupants
occupants(const Guard *guard, const Header *header)
{
	Occupants found = {header};

	survey(guard, height_range(header->height, header->height), note_occupant, &found);
	return found;
}

/*
 * A loader that has not got this far yet may have met an orphan that the worker
 * never saw. One that has is replacing its own blocks, and is believed.
 */
static bool
is_behind_follower(const Guard *guard, const Header *header)
{
	const Chain *chain = guard->chain;
	Header *rival = chain_is_followed(chain) ? canonical_at(chain, header->height) : NULL;

	return rival != NULL && !keys_equal(rival->hash.key, header->hash.key) &&
		   !occupants(guard, header).winner;
}

static bool
height_is_contested(const Chain *chain, int64 height)
{
	StoreScan scan;
	bool found;

	lineage_scan(&scan, chain, HEADER_RIVAL, height, height);
	found = scan_next(&scan, ForwardScanDirection);
	scan_end(&scan);
	return found;
}

static bool
blocks_can_collide(const Guard *guard)
{
	return private_int64("SELECT count(*) FROM reorg_guard.guard g, reorg_guard.risky_keys("
						 "g.tbl, g.height_column, g.hash_column) WHERE g.id = $1",
						 SQL_ARGS(int64_arg(guard->id))) > 0;
}

static bool
is_another_block(const RowGroup *group, const void *key)
{
	return !keys_equal(group->verdict->key, key);
}

/* False if the place stays the winner's. */
static bool
clear_place(const Guard *guard, const Header *header, Occupants found)
{
	Doomed losers;

	if (!(found.winner || found.loser) || !blocks_can_collide(guard))
		return true;
	if (found.winner)
	{
		ereport(NOTICE,
				(errmsg("block %s is recorded but not inserted: another is canonical "
						"at height %lld",
						header->hash.text, (long long) header->height)));
		private_run("SELECT reorg_guard.note_kept_out($1, $2)",
					SQL_ARGS(int64_arg(guard->id), int64_arg(header->height)), NULL, NULL);
		return false;
	}
	losers = find_doomed(guard, height_range(header->height, header->height),
						 is_another_block, header->hash.key);
	retract_doomed(guard, losers, &(Occasion){0});
	if (guard->loader_id == NO_LOADER)
		note_swept(guard, losers);
	return true;
}

static void
note_restored(TrackedTable *table, const Decision *decision)
{
	Heights *restored = &table->restored;

	if (!table->guard->restore || decision->below_head.count == 0)
		return;
	restored->from = restored->to == NO_HEIGHT
						 ? decision->fork_height + 1
						 : Min(restored->from, decision->fork_height + 1);
	restored->to = Max(restored->to, decision->head->height);
}

/* False if its row is not to be inserted. */
bool
record_tracked(TrackedTable *table, Header *header)
{
	const Guard *guard = table->guard;
	bool maybe_restored =
		header->height >= table->restored.from && header->height <= table->restored.to;
	Decision *decision;
	Occupants found;

	header->late = is_behind_follower(guard, header);
	decision = record_header(guard->chain, header);
	note_restored(table, decision);
	if (!maybe_restored && !height_is_contested(guard->chain, header->height))
		return true;

	/* An upsert may not touch a row that its own statement wrote. */
	found = occupants(guard, header);
	return !(maybe_restored && found.itself) && clear_place(guard, header, found);
}
