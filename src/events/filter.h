/*
 * filter.h
 *	  Which logs belong in an event table, and how to ask a node for them.
 */
#ifndef REORG_EVENTS_FILTER_H
#define REORG_EVENTS_FILTER_H

#include "lib/stringinfo.h"

#include "events/addresses.h"

#define ANY_ADDRESS (-1)

/* The values that one topic may have, in order. Any will do if there are none. */
typedef struct Topics
{
	uint8 (*values)[ABI_WORD];
	int count;
} Topics;

typedef struct Filter
{
	int topic_count;
	AddressSet *addresses; /* NULL for any contract */
	Topics topics[ABI_MAX_TOPICS];
} Filter;

extern Filter filter_compile(const AbiEvent *event, List *addresses, Jsonb *matching);
extern bool filter_matches_topics(const Filter *filter, const uint8 (*topics)[ABI_WORD],
								  int count);
extern void append_hex_string(StringInfo json, const uint8 *bytes, size_t count);
extern List *filter_as_json(const Filter *filter, int first_address);

#endif
