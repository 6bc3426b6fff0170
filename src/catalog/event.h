/*
 * event.h
 *	  The record of each reorg.
 */
#ifndef REORG_CATALOG_EVENT_H
#define REORG_CATALOG_EVENT_H

#include "catalog/header.h"

typedef struct Reorg
{
	int64 id;
	int64 fork_height;
	int64 old_height; /* of the tip */
	int64 new_height;
	int64 ceiling; /* the highest height that it can affect */
	int64 released_before;
	bool exact;
	bool returning; /* some of the new branch had been recorded before */

	/* Only for the record. */
	int depth;
	const char *old_head;
	const char *new_head;
	bool breached;
	int64 burial; /* the most blocks that its lowest ever had on top */
} Reorg;

typedef struct EventSummary
{
	TimestampTz detected_at;
	int depth;
	bool exact;
} EventSummary;

extern void event_record(const Chain *chain, const Reorg *reorg);
extern int64 lowest_fork_since(const Chain *chain, int64 *reorg_id);
extern void event_scan(StoreScan *scan, const Chain *chain);
extern bool event_next(StoreScan *scan, EventSummary *event);

#endif
