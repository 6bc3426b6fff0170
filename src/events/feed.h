/*
 * feed.h
 *	  What is to be loaded into one event table.
 */
#ifndef REORG_EVENTS_FEED_H
#define REORG_EVENTS_FEED_H

#include "catalog/endpoint.h"
#include "catalog/guard.h"
#include "events/columns.h"
#include "events/filter.h"

/* Where a guard is now. The table and the loader are lacking if it is gone. */
typedef struct Placement
{
	int64 guard_id;
	Oid relid;
	int64 loader_id;
} Placement;

typedef struct Feed
{
	Placement table;
	Placement factory;
	int64 start_height; /* NO_HEIGHT until the node's head is known */

	/* The definition. */
	char *wanted_loader; /* the table has another while it catches up */
	AbiEvent *event;
	Columns columns;
	bool binary_hashes;
	Filter filter;		/* with a factory, its addresses are the children so far */
	int factory_column; /* its place; NO_COLUMN if there is no factory */
	bool had_error;

	/* While it is loaded. */
	struct Feed *inner_factory; /* its factory, if one loader has both */
	int64 children_below;		/* all that were created lower are known */
} Feed;

extern List *feeds_read(int64 chain_id, bool with_definitions);
extern bool chain_can_load_events(const FollowSettings *settings);
extern bool feeds_are_current(List *feeds, int64 chain_id);

#endif
