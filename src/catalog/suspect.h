/*
 * suspect.h
 *	  The heights at which a guarded table holds wrong rows, or may.
 */
#ifndef REORG_CATALOG_SUSPECT_H
#define REORG_CATALOG_SUSPECT_H

#include "catalog/guard.h"

typedef struct Suspect
{
	int64 id;
	int64 from_height;
	int64 to_height;
	bool owed;	  /* a delete is outstanding */
	bool unswept; /* nothing is known but that headers came after the sweep had passed */

	/*
	 * Rows that lineage cannot tell were replaced: those with this key, or with no hash if
	 * it is empty. NULL if the range is only for rows that lineage disproves.
	 */
	bytea *key;
	int64 reorg_id; /* that replaced them */
	bool released;	/* they were in the view until then */
} Suspect;

extern List *suspects_between(const Guard *guard, Snapshot snapshot, int64 from, int64 to);
extern List *suspects_owed(const Guard *guard);
extern List *suspects_unswept(const Guard *guard, int64 enough_heights);

#endif
