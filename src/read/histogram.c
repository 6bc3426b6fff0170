/*
 * histogram.c
 *	  reorg_depth_histogram(): how deep a chain's reorgs have been.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/query.h"
#include "base/result.h"
#include "catalog/event.h"

#define BAR_WIDTH 40

enum
{
	COL_CHAIN,
	COL_DEPTH,
	COL_REORGS,
	COL_INEXACT,
	COL_SHARE,
	COL_CUMULATIVE_SHARE,
	COL_BAR
};

typedef struct Bucket
{
	int depth;
	int64 reorgs;
	int64 inexact;
} Bucket;

static int
compare_depths(const ListCell *a, const ListCell *b)
{
	int left = ((Bucket *) lfirst(a))->depth;
	int right = ((Bucket *) lfirst(b))->depth;

	return (left > right) - (left < right);
}

/* One bucket for each depth seen, shallowest first. */
static List *
count_depths(const Chain *chain, TimestampTz since)
{
	HASHCTL control = {
		.keysize = sizeof(int), .entrysize = sizeof(Bucket), .hcxt = CurrentMemoryContext};
	HTAB *by_depth =
		hash_create("reorg depths", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *buckets = NIL;
	EventSummary event;
	StoreScan scan;

	event_scan(&scan, chain);
	while (event_next(&scan, &event))
	{
		Bucket *bucket;
		bool found;

		if (event.detected_at < since)
			continue;
		bucket = hash_search(by_depth, &event.depth, HASH_ENTER, &found);
		if (!found)
		{
			*bucket = (Bucket){.depth = event.depth};
			buckets = lappend(buckets, bucket);
		}
		bucket->reorgs++;
		bucket->inexact += !event.exact;
	}
	scan_end(&scan);

	list_sort(buckets, compare_depths);
	return buckets;
}

static Datum
share_of(int64 part, int64 whole)
{
	Datum share = DirectFunctionCall2(numeric_div, NumericGetDatum(int64_to_numeric(part)),
									  NumericGetDatum(int64_to_numeric(whole)));

	return DirectFunctionCall2(numeric_round, share, Int32GetDatum(4));
}

/* Rounds up, so that the rare deep reorg, the one that matters, is visible. */
static char *
bar(int64 reorgs, int64 tallest)
{
	int64 width = (reorgs * BAR_WIDTH + tallest - 1) / tallest;

	return memset(palloc0(width + 1), '#', width);
}

static void
emit_chain(ReturnSetInfo *result, const Chain *chain, TimestampTz since)
{
	List *buckets = count_depths(chain, since);
	int64 total = 0;
	int64 tallest = 1;
	int64 so_far = 0;
	ListCell *cell;

	foreach (cell, buckets)
	{
		Bucket *bucket = lfirst(cell);

		total += bucket->reorgs;
		tallest = Max(tallest, bucket->reorgs);
	}
	foreach (cell, buckets)
	{
		Bucket *bucket = lfirst(cell);
		StoreRow row = {0};

		so_far += bucket->reorgs;
		row_set_string(&row, COL_CHAIN, chain->name);
		row_set(&row, COL_DEPTH, Int32GetDatum(bucket->depth));
		row_set_int64(&row, COL_REORGS, bucket->reorgs);
		row_set_int64(&row, COL_INEXACT, bucket->inexact);
		row_set(&row, COL_SHARE, share_of(bucket->reorgs, total));
		row_set(&row, COL_CUMULATIVE_SHARE, share_of(so_far, total));
		row_set_string(&row, COL_BAR, bar(bucket->reorgs, tallest));
		result_add(result, &row);
	}
}

SQL_FUNCTION(reorg_depth_histogram);

Datum
reorg_depth_histogram(PG_FUNCTION_ARGS)
{
	char *name = PG_ARGISNULL(0) ? NULL : name_arg(fcinfo, 0, "chain");
	TimestampTz since = PG_ARGISNULL(1) ? DT_NOBEGIN : PG_GETARG_TIMESTAMPTZ(1);
	List *chains = chain_list(name, GetActiveSnapshot());
	ReturnSetInfo *result = result_begin(fcinfo);
	ListCell *cell;

	foreach (cell, chains)
		emit_chain(result, lfirst(cell), since);
	return (Datum) 0;
}
