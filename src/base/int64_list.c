/*
 * int64_list.c
 *	  A growing array of bigints.
 */
#include "postgres.h"

#include "utils/array.h"

#include "base/int64_list.h"

void
int64s_append(Int64List *list, int64 value)
{
	if (list->count == list->capacity)
	{
		list->capacity = Max(16, 2 * list->capacity);
		list->items = list->items ? repalloc(list->items, list->capacity * sizeof(int64))
								  : palloc(list->capacity * sizeof(int64));
	}
	list->items[list->count++] = value;
}

/* Append a value unless it is the last one already. */
void
int64s_append_new(Int64List *ascending, int64 value)
{
	if (ascending->count == 0 || ascending->items[ascending->count - 1] != value)
		int64s_append(ascending, value);
}

/* NULL elements are left out. */
Int64List
int64s_from_array(Datum array)
{
	ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	Int64List list = {0};
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull))
		if (!isnull)
			int64s_append(&list, DatumGetInt64(value));
	return list;
}

bool
int64s_contain(Int64List list, int64 value)
{
	for (int i = 0; i < list.count; i++)
		if (list.items[i] == value)
			return true;
	return false;
}
