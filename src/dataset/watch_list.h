/*
 * watch_list.h
 *	  A user's table of addresses, and the trigger that notes its changes.
 */
#ifndef REORG_DATASET_WATCH_LIST_H
#define REORG_DATASET_WATCH_LIST_H

#include "dataset/table.h"

extern void check_watch_list(Oid relid, const Dataset *dataset);
extern void read_watch_on(EventTable *table, Jsonb *spec, List *choices,
						  List *unless_given);
extern void entry_key(const EventTable *table, const char *address, int length, uint8 *key);
extern bool is_watched(const EventTable *table, Word address, int64 height);
extern void require_list_reader(const EventTable *table);
extern void read_list(EventTable *table, const AddressSet *only);

#endif
