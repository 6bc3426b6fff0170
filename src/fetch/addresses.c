/*
 * addresses.c
 *	  A set of addresses, each with the height from which it counts.
 */
#include "postgres.h"

#include "fetch/addresses.h"

AddressSet *
addresses_create(void)
{
	AddressSet *set = palloc0(sizeof(AddressSet));
	HASHCTL control = {.keysize = ABI_ADDRESS_BYTES,
					   .entrysize = sizeof(Address),
					   .hcxt = CurrentMemoryContext};

	set->context = CurrentMemoryContext;
	set->by_address = hash_create("reorg_guard addresses", 16, &control,
								  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return set;
}

void
addresses_add(AddressSet *set, const uint8 *bytes, int64 since)
{
	bool found;
	Address *address = hash_search(set->by_address, bytes, HASH_ENTER, &found);

	if (found && address->since <= since)
		return;
	address->since = since;
	if (!found)
	{
		MemoryContext caller = MemoryContextSwitchTo(set->context);

		set->digest += get_hash_value(set->by_address, bytes);
		set->in_order = lappend(set->in_order, address);
		MemoryContextSwitchTo(caller);
	}
}

bool
addresses_contain(const AddressSet *set, const uint8 *bytes, int64 height)
{
	Address *address = hash_search(set->by_address, bytes, HASH_FIND, NULL);

	return address != NULL && address->since <= height;
}

/* PG_INT64_MAX if it does not count at all. */
int64
addresses_since(const AddressSet *set, const uint8 *bytes)
{
	Address *address = hash_search(set->by_address, bytes, HASH_FIND, NULL);

	return address ? address->since : PG_INT64_MAX;
}

/* It counts from no height, until it is added again. Taking it out would cost a pass. */
void
addresses_suspend(AddressSet *set, const uint8 *bytes)
{
	Address *address = hash_search(set->by_address, bytes, HASH_FIND, NULL);

	if (address != NULL)
		address->since = PG_INT64_MAX;
}

void
addresses_forget_from(AddressSet *set, int64 height)
{
	int kept = 0;
	ListCell *cell;

	foreach (cell, set->in_order)
	{
		Address *address = lfirst(cell);

		if (address->since < height)
			lfirst(list_nth_cell(set->in_order, kept++)) = address;
		else
		{
			set->digest -= get_hash_value(set->by_address, address->bytes);
			hash_search(set->by_address, address->bytes, HASH_REMOVE, NULL);
		}
	}
	if (kept == 0)
		list_free(set->in_order);
	set->in_order = kept == 0 ? NIL : list_truncate(set->in_order, kept);
}
