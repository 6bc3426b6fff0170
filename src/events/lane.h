/*
 * lane.h
 *	  One named loader that the worker runs, with all its event tables.
 */
#ifndef REORG_EVENTS_LANE_H
#define REORG_EVENTS_LANE_H

#include "catalog/loader.h"
#include "events/piece.h"
#include "events/span.h"

#define LANE_ERROR_BYTES 1000

/* What the lanes of one chain share. */
typedef struct Loading
{
	MemoryContext context;
	int64 chain_id;
	FollowSettings *settings;
	List *feeds;
	List *sources;
	List *lanes;
} Loading;

typedef struct Lane
{
	Loading *loading;
	int64 loader_id;
	char *loader;
	List *feeds;
	bool has_inner_factory;
	int64 held_from;  /* of its loader, when it was last surveyed */
	bool may_be_held; /* by a table that is stopped */

	/* Heights, from low to high. */
	int64 position; /* the loader's; NO_HEIGHT before it is read */
	int64 cursor;	/* from the position to here there are no logs */
	List *pieces;	/* from the cursor on, with no gap */
	int64 limit;	/* the highest that may be loaded now */
	int64 reorg_id; /* the last that was taken into account */
	TimestampTz advanced_at;

	Span span;
	int source_place; /* where the choice of an endpoint begins */
	bool other_way;
	TimestampTz departed_at; /* from the first endpoint, or the usual way */

	Rest rest;
	bool is_broken;			   /* even looking at it fails, so that rests too */
	TimestampTz waiting_since; /* for any endpoint to have its next block; or 0 */
	char error[LANE_ERROR_BYTES];
	int64 error_height; /* it holds until the cursor has passed this */
	int64 error_grace_ms;
	bool error_is_unsaved;
} Lane;

extern Lane *lane_create(Loading *loading, const Loader *loader);
extern void lane_restart(Lane *lane, int64 cursor);
extern bool lane_survey(Lane *lane, const Chain *chain, List *loaders);
extern void lane_set_error(Lane *lane, const char *error, int64 grace_ms);
extern void lane_save_error(Lane *lane);
extern void lane_pass_first_piece(Lane *lane);
extern bool lane_can_join(const Lane *lane, List *loaders);

#endif
