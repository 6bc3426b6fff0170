/*
 * matching.h
 *	  The filter that a user's addresses and "matching" ask for.
 */
#ifndef REORG_DATASET_MATCHING_H
#define REORG_DATASET_MATCHING_H

#include "fetch/needs.h"

extern void parse_address(const char *text, size_t length, uint8 *bytes);
extern AddressSet *addresses_from_list(List *texts);
extern LogFilter event_filter(const AbiEvent *event, Jsonb *matching);

#endif
