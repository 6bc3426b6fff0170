/*
 * int64_list.h
 *	  A growing array of bigints.
 */
#ifndef REORG_BASE_INT64_LIST_H
#define REORG_BASE_INT64_LIST_H

typedef struct Int64List
{
	int64 *items;
	int count;
	int capacity;
} Int64List;

extern void int64s_append(Int64List *list, int64 value);
extern void int64s_append_new(Int64List *ascending, int64 value);
extern Int64List int64s_from_array(Datum array);
extern bool int64s_contain(Int64List list, int64 value);

#endif
