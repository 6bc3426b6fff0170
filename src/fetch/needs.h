/*
 * needs.h
 *	  What tables want of blocks, and the fewest calls that ask for their logs.
 */
#ifndef REORG_FETCH_NEEDS_H
#define REORG_FETCH_NEEDS_H

#include "lib/stringinfo.h"

#include "abi/keccak.h"
#include "fetch/addresses.h"
#include "fetch/block.h"
#include "proof/bloom.h"

/* geth's limit for addresses, and for the values of one topic. */
#define MOST_IN_A_CALL 1000

/* The values that one topic may have, in order. Any will do if there are none. */
typedef struct Topics
{
	uint8 (*values)[ABI_WORD];
	int count;
} Topics;

typedef struct LogFilter
{
	AddressSet *addresses; /* NULL for any contract */
	bool grows;			   /* by addresses that the very logs which are fetched reveal */
	int64 from_height;
	Topics topics[ABI_MAX_TOPICS];
	uint32 topics_digest;
	const AddressSet *list; /* one topic must be among these, if there are any */
	int list_topic;
} LogFilter;

/* What else a table wants of blocks. */
typedef struct PartsWish
{
	int64 from_height;
	int of_every_block; /* parts */

	/* The parts that it wants of a block, given those that it has. May be NULL. */
	int (*of_block)(const void *arg, const FetchedBlock *block);
	const void *arg;
} PartsWish;

/* One table's filter or its wish, in one fetch. */
typedef struct Need
{
	const LogFilter *filter;
	const PartsWish *wish;
	const void *owner;
	int asked; /* how many of its addresses; INT_MAX once nothing is left to ask */
} Need;

/* From the most calls to the fewest, and so from the fewest needless logs to the most. */
typedef enum Merging
{
	MERGE_ADDRESSES, /* of filters with the same topics */
	MERGE_TOPICS,	 /* and the topics of filters that have the same parts */
	MERGE_ALL		 /* into one that names no address */
} Merging;

#define MERGINGS (MERGE_ALL + 1)

typedef struct CallCount
{
	int calls;
	int most_addresses; /* in one */
} CallCount;

/* Of the logs of a block that are needed, without their numbers. */
typedef struct Summary
{
	int count;
	uint8 digest[KECCAK256_BYTES];
} Summary;

extern int compare_words(const void *one, const void *other);
extern void append_hex_string(StringInfo json, const uint8 *bytes, size_t count);
extern void filter_set_topics(LogFilter *filter, int place, Topics topics);
extern bool filter_matches(const LogFilter *filter, const Log *log, int64 height);
extern List *needs_add(List *needs, const LogFilter *filter, const void *owner);
extern List *needs_add_wish(List *needs, const PartsWish *wish, const void *owner);
extern bool needs_have_filter(List *needs);
extern bool needs_have_wish(List *needs);
extern int parts_of_every_block(List *needs, int64 height);
extern int parts_of_block(List *needs, const FetchedBlock *block);
extern bool needs_match(List *needs, const Log *log, int64 height);
extern bool block_is_needed(List *needs, const FetchedBlock *block);
extern bool needs_match_bloom(List *needs, const Bloom *bloom, int64 height);
extern Summary needs_summary(List *needs, const FetchedBlock *block);
extern CallCount needs_count_calls(List *needs, Merging merging, int most_addresses);
extern List *needs_as_filters(List *needs, Merging merging, int most_addresses, int64 to);

#endif
