/*
 * block.h
 *	  What has been fetched of a block.
 */
#ifndef REORG_FETCH_BLOCK_H
#define REORG_FETCH_BLOCK_H

#include "storage/bufmgr.h"

#include "abi/abi.h"
#include "catalog/header.h"
#include "fetch/contents.h"

typedef struct Log
{
	int64 transaction_index;
	int64 index; /* as the node gave it, which need not be unique */
	int answer;	 /* which of a fetch's answers had it */
	int arrival; /* its place among its block's logs as they came */
	int length;	 /* of its data */
	uint8 topic_count;
	uint8 transaction_hash[ABI_WORD];
	uint8 address[ABI_ADDRESS_BYTES];
	uint8 topics[ABI_MAX_TOPICS][ABI_WORD];
	uint8 data[FLEXIBLE_ARRAY_MEMBER];
} Log;

/* A read of a contract's state, as it is after a block. */
typedef struct Reading
{
	uint8 contract[ABI_ADDRESS_BYTES];
	bool at_head; /* and not at its block */
	bytea *question;
	bytea *answer;	 /* NULL until it has come */
	bool has_failed; /* or its answer is too long to decode */
} Reading;

typedef struct FetchedBlock
{
	int64 height;
	uint8 hash[ABI_WORD];
	TimestampTz time;
	bool has_time;
	bool needs_time; /* its header has yet to be looked at */

	List *logs;			/* each once and in the chain's order, when its fetch is done */
	bool is_in_order;	/* already */
	bool needs_opinion; /* from receipts, since its logs may be cut short or doubled */
	bool has_receipts;	/* so it has every log, wanted or not */

	const Contents *contents; /* NULL unless a table needs some */
	List *readings;
	List *notes; /* what tables have found in it, for their own use */
} FetchedBlock;

extern Log *log_from_json(const Json *json);
extern bool logs_of_proved(const Json *receipts, List **logs);
extern FetchedBlock *block_of_log(List **blocks, const Json *json);
extern FetchedBlock *block_of_header(List **blocks, const Header *header);
extern BlockHash block_hash(const FetchedBlock *block);
extern bool block_is_of(const FetchedBlock *block, const Header *header);
extern void block_add_log(FetchedBlock *block, Log *log, int answer);
extern void block_put_in_order(FetchedBlock *block);
extern void block_take_all_logs(FetchedBlock *block, List *logs);

#endif
