/*
 * judge.c
 *	  What lineage and a guard's suspect ranges say of a row.
 *
 * A row is disproved when another block is canonical at its height, a parent
 * link skips its height, or its block is superseded and above the tip. Anywhere
 * else without a header, nothing is known. This file gathers that evidence,
 * and fate.c draws the consequences.
 *
 * A judge caches what it reads, so lineage must not change while it is in use.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/suspect.h"
#include "verdict/canonical_cache.h"
#include "verdict/judge.h"

struct Judge
{
	const Chain *chain;
	const Guard *guard; /* NULL for a block in no table */
	Occasion occasion;
	Policy policy;
	int64 tip;
	int64 released;
	CanonicalCache *canonical;

	/* Rows of one block come together, so the last answer is usually the next. */
	MemoryContext verdict_context;
	int64 last_height;
	Spelling last_spelling;
	Verdict verdict;
	int64 last_cleared;
};

/* The highest height at which a block that has not won never will. */
int64
sweep_horizon(int64 tip)
{
	return Max(tip - SWEEP_DEPTH, NO_HEIGHT);
}

Judge *
judge_create(const Chain *chain, const Guard *guard, Occasion occasion)
{
	Judge *judge = palloc0(sizeof(Judge));

	judge->chain = chain;
	judge->guard = guard;
	judge->tip = tip_height(chain);
	judge->released = chain_released(chain, judge->tip);
	judge->occasion = occasion;
	judge->occasion.deep = Max(occasion.deep, sweep_horizon(judge->tip));
	judge->policy = (Policy){.retracts = chain->retraction != RETRACT_OFF,
							 .owned = guard != NULL && guard->loader_id != NO_LOADER};
	judge->canonical = canonical_cache_create(chain, judge->tip);
	judge->verdict_context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard verdict", ALLOCSET_DEFAULT_SIZES);
	judge->last_height = judge->last_cleared = NO_HEIGHT;
	return judge;
}

void
judge_free(Judge *judge)
{
	canonical_cache_free(judge->canonical);
	MemoryContextDelete(judge->verdict_context);
	pfree(judge);
}

int64
judge_tip(const Judge *judge)
{
	return judge->tip;
}

/* A replaced block is disproved above the tip, and where another has its place. */
static void
note_replacement(Verdict *verdict, int64 reorg_id)
{
	Evidence *row = &verdict->evidence;

	row->standing = row->standing != STANDING_UNKNOWN || row->above_tip
						? STANDING_SUPERSEDED
						: STANDING_IN_GAP;
	verdict->reorg_id = reorg_id;
}

static void
consult_lineage(Judge *judge, int64 height, Verdict *verdict)
{
	CanonicalBlock block = canonical_block_at(judge->canonical, height, verdict->key);
	Evidence *row = &verdict->evidence;
	Header *header;

	if (block.recorded && (!row->has_hash || block.matches))
	{
		row->standing = STANDING_CANONICAL;
		row->recorded = row->has_hash;
		row->was_released = row->has_hash && block.released;
		return;
	}

	row->standing = block.recorded || block.skipped ? STANDING_DISPROVED : STANDING_UNKNOWN;
	header = header_by_key(judge->chain, verdict->key);
	verdict->misplaced = header != NULL && header->height != height;
	if (header == NULL || verdict->misplaced)
		return;

	verdict->rival = header;
	row->recorded = true;
	row->was_released = header->released;
	if (header->status == STATUS_SUPERSEDED)
		note_replacement(verdict, header->reorg_id);
}

static void
consult_suspects(Judge *judge, int64 height, Verdict *verdict)
{
	List *suspects = suspects_between(judge->guard, judge->chain->snapshot, height, height);
	const bytea *key = verdict->key ? verdict->key : empty_key();
	Evidence *row = &verdict->evidence;
	bool may_be_replacement = !row->has_hash && row->standing != STANDING_DISPROVED;
	const Suspect *naming = NULL;
	ListCell *cell;

	foreach (cell, suspects)
	{
		const Suspect *suspect = lfirst(cell);

		if (suspect->unswept)
			continue;
		row->owed |= suspect->owed;
		if (keys_equal(suspect->key, key) && (naming == NULL || suspect->owed))
			naming = suspect;
		else if (suspect->key == NULL && row->standing == STANDING_DISPROVED &&
				 !row->marked)
		{
			verdict->suspect_id = suspect->id;
			row->marked = !suspect->owed;
		}
	}
	if (naming == NULL)
		return;

	verdict->suspect_id = naming->id;
	row->marked = true;
	row->was_released |= naming->released;
	if (!row->recorded)
		note_replacement(verdict, naming->reorg_id);

	if (!row->has_hash)
		row->owed = naming->owed;

	/* Unless its height was skipped, only an owed delete hides a row with no hash. */
	if (may_be_replacement)
		row->standing = naming->owed ? STANDING_SUPERSEDED : STANDING_IN_GAP;
}

/*
 * Did lineage disprove this row until the reorg, by the header that it has just replaced?
 */
static bool
was_disproved(const Judge *judge, int64 height, const Verdict *verdict)
{
	Header *replaced;

	if (!verdict->evidence.has_hash || verdict->evidence.standing == STANDING_CANONICAL)
		return false;
	replaced = superseded_at_or_above(judge->chain, height, judge->occasion.reorg->id);
	return replaced != NULL &&
		   (replaced->height == height ||
			(replaced->parent_height != NO_HEIGHT && replaced->parent_height < height));
}

static void
consult_reorg(const Judge *judge, int64 height, Verdict *verdict)
{
	const Reorg *reorg = judge->occasion.reorg;
	Evidence *row = &verdict->evidence;
	bool named = row->standing == STANDING_SUPERSEDED && verdict->reorg_id == reorg->id;

	if (height <= reorg->fork_height || height > reorg->ceiling)
		return;
	row->reach =
		reorg->exact || named || height > reorg->old_height ? REACH_LINKED : REACH_BLIND;
	row->released_before = height <= reorg->released_before &&
						   (named || !was_disproved(judge, height, verdict));
}

static void
reach_verdict(Judge *judge, int64 height, Spelling spelling, Verdict *verdict)
{
	*verdict =
		(Verdict){.key = row_key(spelling), .reorg_id = NO_REORG, .suspect_id = NO_SUSPECT};
	verdict->evidence.has_hash = verdict->key != NULL;
	verdict->evidence.above_tip = height > judge->tip;
	verdict->evidence.released = height <= judge->released;
	verdict->evidence.deep = height <= judge->occasion.deep;
	verdict->evidence.verified =
		judge->guard != NULL && height <= judge->guard->verified_height;

	consult_lineage(judge, height, verdict);
	if (judge->guard != NULL && judge->guard->suspect_span > 0)
		consult_suspects(judge, height, verdict);
	if (judge->occasion.reorg != NULL)
		consult_reorg(judge, height, verdict);

	verdict->fate = fate_of(&verdict->evidence, judge->policy, judge->occasion.kind);
	if (verdict->fate.replaced_now && judge->occasion.reorg != NULL)
		verdict->reorg_id = judge->occasion.reorg->id;
}

/* The verdict is valid until the next call. */
const Verdict *
judge_row(Judge *judge, int64 height, Spelling spelling)
{
	MemoryContext caller;

	if (height == judge->last_height && spellings_equal(spelling, judge->last_spelling))
		return &judge->verdict;

	judge->last_height = NO_HEIGHT;
	MemoryContextReset(judge->verdict_context);
	caller = MemoryContextSwitchTo(judge->verdict_context);
	reach_verdict(judge, height, spelling, &judge->verdict);
	judge->last_spelling = spelling_copy(spelling);
	judge->last_height = height;
	MemoryContextSwitchTo(caller);
	return &judge->verdict;
}

/*
 * True only of a row that is released and not disproved. It spares a reader that jumps
 * about a verdict on each row. False says nothing.
 */
bool
judge_clears(Judge *judge, int64 height, Spelling spelling)
{
	const CanonicalIndex *index = canonical_index_at(judge->canonical, height);
	CanonicalBlock block;
	const bytea *key;
	KeyBuffer buffer;

	/* For more rows of one block, judge_row() is quicker. */
	if (index == NULL || height == judge->last_cleared || height > judge->released ||
		spelling.length > MAX_HASH_BYTES)
		return false;
	judge->last_cleared = height;

	canonical_index_prefetch(index, height);
	key = row_key_in(spelling, &buffer.key);
	if (key == NULL && judge->guard->suspect_span > 0)
		return false;
	block = canonical_index_find(index, height, key);
	return block.recorded ? block.matches || key == NULL : !block.skipped;
}

SQL_FUNCTION(reorg_guard_sweep_depth);

/* reorg_guard.sweep_depth() */
Datum
reorg_guard_sweep_depth(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(SWEEP_DEPTH);
}

SQL_FUNCTION(reorg_guard_cannot_wait);

/* reorg_guard.cannot_wait(append_only, owned, has_hash) */
Datum
reorg_guard_cannot_wait(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(
		table_cannot_wait(PG_GETARG_BOOL(0), PG_GETARG_BOOL(1), PG_GETARG_BOOL(2)));
}
