/*
 * places.h
 *	  The distinct places of a statement's rows, in bounded memory.
 */
#ifndef REORG_WATCH_PLACES_H
#define REORG_WATCH_PLACES_H

#include "lib/stringinfo.h"
#include "utils/tuplesort.h"

#include "base/values.h"

/* A height and a hash. For a row with no height, 0 and the bytes of its foreign key. */
typedef struct Place
{
	int64 height;
	Spelling hash;
} Place;

/* All zeros but for its context, it is empty. */
typedef struct PlaceSet
{
	MemoryContext context;

	/* Rows of one block come together, and most statements have only one block. */
	Place last;
	int64 last_rows;
	StringInfoData last_bytes;

	Tuplesortstate *earlier;
	bool is_sorted;
	Datum current;
} PlaceSet;

extern void places_add_new(PlaceSet *set, Place place);
extern Place places_take_back(PlaceSet *set);
extern bool places_next(PlaceSet *set, Place *place);
extern void places_end(PlaceSet *set);

static inline bool
places_equal(Place a, Place b)
{
	return a.height == b.height && spellings_equal(a.hash, b.hash);
}

static inline bool
places_are_empty(const PlaceSet *set)
{
	return set->last_rows == 0 && set->earlier == NULL;
}

static inline void
places_add(PlaceSet *set, Place place)
{
	if (likely(set->last_rows > 0 && places_equal(set->last, place)))
		set->last_rows++;
	else if (place.height != UNUSABLE_HEIGHT)
		places_add_new(set, place);
}

#endif
