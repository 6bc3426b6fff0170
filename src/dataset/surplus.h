/*
 * surplus.h
 *	  Take rows out of an event table that should not have been loaded.
 */
#ifndef REORG_DATASET_SURPLUS_H
#define REORG_DATASET_SURPLUS_H

#include "dataset/table.h"

/* Rows that are to go. */
typedef struct Surplus
{
	MemoryContext context;
	Int64List heights;
	StringInfoData places;
} Surplus;

extern const struct Occasion reloading;

extern void surplus_add(Surplus *surplus, int64 height, Datum place);
extern void surplus_remove(Surplus *surplus, const EventTable *table);
extern void remove_rows(Guard *guard, Int64List heights, const char *places);
extern void remove_rows_of_entries(const EventTable *table, const AddressSet *gone,
								   List *addresses);

#endif
