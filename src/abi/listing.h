/*
 * listing.h
 *	  The events in a list of declarations, or in Solidity.
 */
#ifndef REORG_ABI_LISTING_H
#define REORG_ABI_LISTING_H

#include "abi/abi.h"

extern List *abi_events_in_solidity(const char *text);

#endif
