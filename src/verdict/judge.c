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

#include "utils/memutils.h"

#include "verdict/canonical_cache.h"
#include "verdict/judge.h"

struct Judge
{
	const Chain *chain;
	int64 tip;
	Proofs *proofs;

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
	judge->proofs = proofs_create(chain, judge->tip);
	judge->verdict_context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard verdict", ALLOCSET_DEFAULT_SIZES);
	judge->last_height = NO_HEIGHT;
	return judge;
}

void
judge_free(Judge *judge)
{
	proofs_free(judge->proofs);
	MemoryContextDelete(judge->verdict_context);
	pfree(judge);
}

int64
judge_tip(const Judge *judge)
{
	return judge->tip;
}

static bool
is_key_of(Proof proof, const bytea *key)
{
	return (int) VARSIZE(key) - VARHDRSZ == proof.key_length &&
		   memcmp(VARDATA(key), proof.key, proof.key_length) == 0;
}

static Verdict
reach_verdict(Judge *judge, int64 height, Spelling spelling)
{
	Proof proof = proof_at(judge->proofs, height);
	Verdict verdict = {.key = spelling_key(spelling)};
	Header *header;

	if (proof.key != NULL && (verdict.key == NULL || is_key_of(proof, verdict.key)))
	{
		verdict.proven = true;
		verdict.released = proof.released && verdict.key != NULL;
		return verdict;
	}

	verdict.disproved = proof.key != NULL || proof.skipped;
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
