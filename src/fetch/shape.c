/*
 * shape.c
 *	  How many blocks to ask for at once, and with which filters.
 *
 * A range is as long as the endpoint's limits and our memory allow. Filters are merged in
 * the way that is measured to be cheapest. A way that might be cheaper is tried on a few
 * blocks, now and then.
 */
#include "postgres.h"

#include <math.h>

#include "fetch/shape.h"

#define FIRST_BLOCKS 16
#define MOST_BLOCKS (INT64CONST(1) << 20)
#define GROWTH 4

/* Enough to make a request's own cost small, and little enough to overlap with writing. */
#define AIM_BYTES (3.0 * MEGABYTE)

/* Providers bill calls and not bytes, so one is worth this many. */
#define BYTES_OF_A_CALL 100000.0

#define MEASURE_LASTS_FETCHES 256
#define SAMPLED_LOGS 256

/* No provider refuses an answer for as few logs. */
#define FEW_LOGS 100

static Measure
current_measure(const Yield *yield, Merging merging)
{
	Measure measure = yield->measures[merging];

	if (measure.blocks > 0 && yield->fetches - measure.fetch < MEASURE_LASTS_FETCHES)
		return measure;
	return (Measure){FIRST_BLOCKS, yield->needed_bytes};
}

static int64
fitting_blocks(double most, double per_block)
{
	return per_block * MOST_BLOCKS > most ? Max((int64) (most / per_block), 1)
										  : MOST_BLOCKS;
}

static Merging
cheapest_merging(const Yield *yield, List *needs, int most_addresses, int64 most_blocks)
{
	Merging cheapest = MERGE_ADDRESSES;
	double lowest = INFINITY;
	int fewest = INT_MAX;

	for (Merging merging = 0; merging < MERGINGS && fewest > 1; merging++)
	{
		Measure measure = current_measure(yield, merging);
		int calls = needs_count_calls(needs, merging, most_addresses).calls;
		int64 blocks = Min(fitting_blocks(AIM_BYTES, measure.bytes), most_blocks);
		double cost = calls * BYTES_OF_A_CALL / (double) blocks + measure.bytes;

		if (calls >= fewest || measure.is_barred)
			continue;
		fewest = calls;
		if (cost < lowest)
		{
			lowest = cost;
			cheapest = merging;
		}
	}
	return cheapest;
}

/* Only one limit is probed at a time, so that a refusal tells which it was. */
static int64
blocks_allowed(const Source *source, const Shape *shape, double logs_per_block)
{
	bool may_probe = source->probes == 0 && (source->addresses.refused == 0 ||
											 shape->addresses <= source->addresses.served);
	int64 blocks = limit_allows(&source->blocks, may_probe);
	int64 logs = limit_allows(&source->logs, may_probe);

	if (!may_probe && source->blocks.refused == 0)
		blocks = source->blocks.served > 0 ? source->blocks.served : FIRST_BLOCKS;
	return Min(blocks, fitting_blocks((double) logs, logs_per_block));
}

/* Of a shape that was chosen for another source. */
void
fit_addresses(Shape *shape, const Source *source, List *needs)
{
	shape->most_addresses =
		(int) Min(limit_allows(&source->addresses, true), MOST_IN_A_CALL);
	shape->addresses =
		needs_count_calls(needs, shape->merging, shape->most_addresses).most_addresses;
}

/* The longest range that so many of the sources would take. */
int64
blocks_for_quorum(List *sources, int quorum)
{
	int64 longest = 1;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, sources)
	{
		int64 blocks = limit_allows(&((Source *) lfirst(outer))->blocks, true);
		int takers = 0;

		foreach (inner, sources)
			takers += limit_allows(&((Source *) lfirst(inner))->blocks, true) >= blocks;
		if (takers >= quorum)
			longest = Max(longest, blocks);
	}
	return Min(longest, MOST_BLOCKS);
}

/* By hash, each block has its own calls. */
Shape
choose_shape(const Yield *yield, const Source *source, List *needs, int64 most_blocks,
			 bool by_hash)
{
	Shape shape = {.most_addresses =
					   (int) Min(limit_allows(&source->addresses, source->probes == 0),
								 MOST_IN_A_CALL)};
	Measure measure;

	shape.merging = cheapest_merging(
		yield, needs, shape.most_addresses,
		by_hash ? 1 : Min(most_blocks, limit_allows(&source->blocks, false)));
	shape.addresses =
		needs_count_calls(needs, shape.merging, shape.most_addresses).most_addresses;
	measure = current_measure(yield, shape.merging);

	most_blocks = Min(most_blocks, fitting_blocks(AIM_BYTES, measure.bytes));
	shape.is_growing =
		!by_hash && measure.blocks < most_blocks &&
		measure.blocks < limit_allows(&source->blocks, false) &&
		measure.blocks <
			fitting_blocks((double) limit_allows(&source->logs, false), measure.logs);
	shape.blocks = Min(most_blocks, measure.blocks);
	if (!by_hash)
		shape.blocks = Min(shape.blocks, blocks_allowed(source, &shape, measure.logs));
	shape.logs = by_hash ? 0 : (int64) (measure.logs * (double) shape.blocks);
	shape.bytes = (size_t) (measure.bytes * (double) shape.blocks);
	shape.is_probe = (!by_hash && shape.blocks > source->blocks.served) ||
					 shape.addresses > source->addresses.served ||
					 (source->logs.refused > 0 && shape.logs > source->logs.served);
	return shape;
}

/* About as many as its next range will have. */
int64
yield_blocks(const Yield *yield)
{
	for (Merging merging = 0; merging < MERGINGS; merging++)
		if (yield->measures[merging].fetch == yield->fetches &&
			yield->measures[merging].blocks > 0)
			return yield->measures[merging].blocks;
	return FIRST_BLOCKS;
}

static double
needed_share(const Fetch *fetch)
{
	int stride = fetch->most_logs / SAMPLED_LOGS + 1;
	int seen = 0;
	int sampled = 0;
	int needed = 0;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, fetch->blocks)
	{
		const FetchedBlock *block = lfirst(outer);

		foreach (inner, block->logs)
		{
			if (seen++ % stride != 0)
				continue;
			sampled++;
			needed += needs_match(fetch->needs, lfirst(inner), block->height);
		}
	}
	return sampled > 0 ? (double) needed / sampled : 0;
}

void
learn_from_success(Yield *yield, const Fetch *fetch)
{
	Source *source = fetch->source;
	const Shape *shape = &fetch->shape;
	Measure measure = current_measure(yield, shape->merging);
	double blocks = (double) Min(shape->blocks, fetch_blocks(fetch) + 1);

	if (fetch->answers == 0 && shape->blocks == 0)
		return;
	measure.blocks = Min(Max(measure.blocks, GROWTH * shape->blocks), MOST_BLOCKS);
	measure.bytes = (double) fetch->bytes / blocks;
	measure.logs = fetch->most_logs / (fetch->method.by_hash ? 1 : blocks);
	measure.fetch = ++yield->fetches;
	yield->measures[shape->merging] = measure;
	yield->needed_bytes = measure.bytes * needed_share(fetch);
	yield->refusals = 0;

	if (fetch->answers == 0)
		return;
	source->takes_any_address |= shape->addresses == 0;
	limit_served(&source->addresses, shape->addresses);
	if (fetch->method.by_hash)
		return;
	limit_served(&source->blocks, shape->blocks);
	limit_served(&source->logs, Min(fetch->most_logs, Max(source->most_logs - 1, 0)));
}

/* True if the fetch may have failed for asking more of its source than that has served. */
bool
learn_limits(Yield *yield, const Fetch *fetch)
{
	Source *source = fetch->source;
	const Shape *shape = &fetch->shape;
	bool is_range = !fetch->method.by_hash && shape->blocks > 1;
	bool is_explained = false;

	if ((fetch->answers > 0 || fetch->method.proves) && fetch->failure != FETCH_REFUSED)
		return false;
	if (shape->merging == MERGE_ALL && (!source->takes_any_address || shape->blocks == 1) &&
		(fetch->failure == FETCH_REFUSED || fetch->failure == FETCH_TOO_LARGE))
	{
		yield->measures[MERGE_ALL] =
			(Measure){FIRST_BLOCKS, .fetch = yield->fetches, .is_barred = true};
		return true;
	}
	if (fetch->failure != FETCH_REFUSED && fetch->failure != FETCH_UNANSWERED)
		return false;

	if (shape->addresses > Max(source->addresses.served, 1))
	{
		limit_refused(&source->addresses, shape->addresses);
		is_explained = true;
	}
	if (is_range && shape->blocks > source->blocks.served)
	{
		limit_refused(&source->blocks, shape->blocks);
		is_explained = true;
	}
	if (is_range && shape->logs > Max(source->logs.served, FEW_LOGS))
	{
		limit_refused(&source->logs, shape->logs);
		is_explained = true;
	}
	if (is_explained && source->blocks.served > 0)
		source->back_off = (BackOff){0};
	return is_explained;
}

/* The logs have become denser, one block is at fault, or the source's limit has fallen. */
void
learn_to_ask_less(Yield *yield, const Fetch *fetch)
{
	const Shape *shape = &fetch->shape;
	Measure measure = current_measure(yield, shape->merging);
	int64 part = fetch->failure == FETCH_TOO_LARGE ? GROWTH : 2;

	measure.blocks = Max(Min(measure.blocks, shape->blocks / part), 1);
	measure.fetch = yield->fetches;
	yield->measures[shape->merging] = measure;
	if (fetch->failure == FETCH_REFUSED && ++yield->refusals > 1 &&
		!fetch->method.by_hash && shape->blocks > 1)
		limit_refused(&fetch->source->blocks, shape->blocks);
}
