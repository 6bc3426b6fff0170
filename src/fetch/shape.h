/*
 * shape.h
 *	  How many blocks to ask for at once, and with which filters.
 */
#ifndef REORG_FETCH_SHAPE_H
#define REORG_FETCH_SHAPE_H

#include "fetch/fetch.h"

/* What the ranges that were merged in one way have lately held, for each block. */
typedef struct Measure
{
	int64 blocks; /* for the next; 0 if nothing is measured */
	double bytes;
	double logs;	/* in one answer */
	int64 fetch;	/* when it was measured */
	bool is_barred; /* the node refused that way */
} Measure;

/* What some tables have learned of their part of the chain. All zeros at first. */
typedef struct Yield
{
	Measure measures[MERGINGS];
	double needed_bytes; /* for each block */
	int64 fetches;
	int refusals; /* in a row, that no limit explains */
} Yield;

extern Shape choose_shape(const Yield *yield, const Source *source, List *needs,
						  int64 most_blocks, bool by_hash);
extern void fit_addresses(Shape *shape, const Source *source, List *needs);
extern int64 blocks_for_quorum(List *sources, int quorum);
extern int64 yield_blocks(const Yield *yield);
extern void learn_from_success(Yield *yield, const Fetch *fetch);
extern bool learn_limits(Yield *yield, const Fetch *fetch);
extern void learn_to_ask_less(Yield *yield, const Fetch *fetch);

#endif
