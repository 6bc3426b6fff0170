/*
 * changes.h
 *	  What some batches changed in a state table, for one execution of a query.
 */
#ifndef REORG_STATE_CHANGES_H
#define REORG_STATE_CHANGES_H

#include "base/int64_list.h"
#include "catalog/guard.h"
#include "state/key.h"

typedef struct WantedKey
{
	Datum *values;
	uint32 hash;
	bool found; /* the batches changed it */
} WantedKey;

typedef struct Wanted
{
	KeyMatcher *matchers;
	WantedKey *keys;
	int count;
} Wanted;

typedef struct Changes Changes;

/* Gets a row as it was before the batches. */
typedef void (*EarlierRowCallback)(Datum *values, bool *isnull, void *arg);

extern Changes *changes_open(const Guard *guard, Int64List batches);
extern const StateKey *changes_key(const Changes *changes);
extern bool changes_are_none(const Changes *changes);
extern bool changes_touch(Changes *changes, Datum *key);
extern void changes_find(Changes *changes, Wanted *wanted, EarlierRowCallback callback,
						 void *arg);
extern void changes_read_all(Changes *changes, EarlierRowCallback callback, void *arg);

#endif
