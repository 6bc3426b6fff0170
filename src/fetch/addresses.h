/*
 * addresses.h
 *	  A set of addresses, each with the height from which it counts.
 */
#ifndef REORG_FETCH_ADDRESSES_H
#define REORG_FETCH_ADDRESSES_H

#include "utils/hsearch.h"

#include "abi/abi.h"

typedef struct Address
{
	uint8 bytes[ABI_ADDRESS_BYTES];
	int64 since;
} Address;

typedef struct AddressSet
{
	MemoryContext context;
	HTAB *by_address;
	List *in_order; /* as they were added */
	uint32 digest;	/* the same for sets of the same addresses */
	bool is_read;	/* its owner's to use */
} AddressSet;

extern AddressSet *addresses_create(void);
extern void addresses_add(AddressSet *set, const uint8 *bytes, int64 since);
extern bool addresses_contain(const AddressSet *set, const uint8 *bytes, int64 height);
extern int64 addresses_since(const AddressSet *set, const uint8 *bytes);
extern void addresses_suspend(AddressSet *set, const uint8 *bytes);
extern void addresses_forget_from(AddressSet *set, int64 height);

#endif
