/*
 * judge.c
 *	  What lineage proves about a row.
 *
 * A row is disproved when another block is canonical at its height, a parent
 * link skips its height, or its block is superseded and above the tip. Anywhere
 * else without a header, nothing is known. The view, the sweep and the audit all
 * ask here.
 *
 * A judge caches what it reads, so lineage must not change while it is in use.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "judge.h"

#define LONGEST_RUN 256
#define MAX_CACHED_HEIGHTS (1 << 19)

/* A lookup costs about as much as reading this many more headers in a run. */
#define HEADERS_PER_JUMP 32

typedef struct Proof
{
	int64 height;
	bytea *key; /* of the canonical header, if there is one */
	bool skipped;
	bool released;
	char status; /* for simplehash */
} Proof;

#define SH_PREFIX proofs
#define SH_ELEMENT_TYPE Proof
#define SH_KEY_TYPE int64
#define SH_KEY height
#define SH_HASH_KEY(table, key) murmurhash32((uint32) ((key) ^ ((key) >> 32)))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Judge
{
	const Chain *chain;
	int64 tip;
	MemoryContext cache_context;
	proofs_hash *proofs;
	int64 run_from; /* the heights loaded last */
	int64 run_to;
	int64 jumps; /* loads that did not follow on from the last */
	int64 lowest_jump;
	int64 highest_jump;

	/* Rows of one block come together, so the last answer is usually the next. */
	MemoryContext verdict_context;
	int64 last_height;
	Spelling last_spelling;
	Verdict verdict;
};

Judge *
judge_create(const Chain *chain)
{
	Judge *judge = palloc0(sizeof(Judge));

	judge->chain = chain;
	judge->tip = tip_height(chain);
	judge->cache_context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard proofs",
												 ALLOCSET_DEFAULT_SIZES);
	judge->verdict_context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard verdict", ALLOCSET_DEFAULT_SIZES);
	judge->last_height = NO_HEIGHT;
	return judge;
}

void
judge_free(Judge *judge)
{
	MemoryContextDelete(judge->cache_context);
	MemoryContextDelete(judge->verdict_context);
	pfree(judge);
}

int64
judge_tip(const Judge *judge)
{
	return judge->tip;
}

/* Has a reader that jumps about asked for so many heights that it will want them all? */
static bool
jumps_are_dense(Judge *judge, int64 height)
{
	int64 span;

	judge->lowest_jump = judge->jumps == 0 ? height : Min(judge->lowest_jump, height);
	judge->highest_jump = Max(judge->highest_jump, height);
	span = judge->highest_jump - judge->lowest_jump + 2 * LONGEST_RUN;
	return ++judge->jumps > span / HEADERS_PER_JUMP && span < MAX_CACHED_HEIGHTS;
}

/* Load twice as much as last time while the reader goes through heights in order. */
static void
plan_run(Judge *judge, int64 height)
{
	int64 length = Min(2 * (judge->run_to - judge->run_from + 1), LONGEST_RUN);
	int64 from = height;
	int64 to = height;

	if (height > judge->run_to && height <= judge->run_to + length)
		to = Min(height + length - 1, judge->tip);
	else if (height < judge->run_from && height >= judge->run_from - length)
		from = Max(height - length + 1, 0);
	else if (jumps_are_dense(judge, height))
	{
		from = height - height % LONGEST_RUN;
		to = Min(from + LONGEST_RUN - 1, judge->tip);
	}
	judge->run_from = from;
	judge->run_to = to;
}

static void
load_run(Judge *judge)
{
	int64 height = judge->run_from;
	StoreScan scan;

	/* The header above a stretch with none says whether it is skipped or a gap. */
	lineage_scan(&scan, judge->chain, HEADER_CANONICAL, height, judge->tip);
	while (height <= judge->run_to && scan_next(&scan, ForwardScanDirection))
	{
		int64 recorded = scanned_height(&scan);
		int64 parent = scanned_parent_height(&scan);

		for (; height <= Min(recorded, judge->run_to); height++)
		{
			bool found;
			Proof *proof = proofs_insert(judge->proofs, height, &found);

			if (found)
				continue;
			proof->key = NULL;
			proof->skipped = height < recorded && parent != NO_HEIGHT && parent < height;
			proof->released = height == recorded && scanned_released(&scan);
			if (height == recorded)
			{
				MemoryContext caller = MemoryContextSwitchTo(judge->cache_context);

				proof->key = scanned_key(&scan);
				MemoryContextSwitchTo(caller);
			}
		}
	}
	scan_end(&scan);
}

/* NULL above the tip. */
static const Proof *
proof_at(Judge *judge, int64 height)
{
	Proof *proof;

	if (height > judge->tip)
		return NULL;
	if (judge->proofs != NULL && (proof = proofs_lookup(judge->proofs, height)) != NULL)
		return proof;

	if (judge->proofs == NULL || judge->proofs->members >= MAX_CACHED_HEIGHTS)
	{
		MemoryContextReset(judge->cache_context);
		judge->proofs = proofs_create(judge->cache_context, 16, NULL);
	}
	plan_run(judge, height);
	load_run(judge);
	return proofs_lookup(judge->proofs, height);
}

static Verdict
reach_verdict(Judge *judge, int64 height, Spelling spelling)
{
	Verdict verdict = {.key = spelling_key(spelling)};
	const Proof *proof = proof_at(judge, height);
	Header *header;

	if (proof != NULL && proof->key != NULL &&
		(verdict.key == NULL || keys_equal(verdict.key, proof->key)))
	{
		verdict.proven = true;
		verdict.released = proof->released && verdict.key != NULL;
		return verdict;
	}

	verdict.disproved = proof != NULL && (proof->key != NULL || proof->skipped);
	header = header_by_key(judge->chain, verdict.key);
	if (header == NULL)
		return verdict;

	verdict.misplaced = header->height != height;
	if (!verdict.misplaced)
	{
		verdict.rival = header;
		verdict.released = header->released;
		verdict.disproved |= height > judge->tip && header->status == STATUS_SUPERSEDED;
	}
	return verdict;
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
	judge->verdict = reach_verdict(judge, height, spelling);
	judge->last_spelling = spelling_copy(spelling);
	judge->last_height = height;
	MemoryContextSwitchTo(caller);
	return &judge->verdict;
}
