/*
 * logs.h
 *	  The logs in a node's reply.
 */
#ifndef REORG_EVENTS_LOGS_H
#define REORG_EVENTS_LOGS_H

#include "datatype/timestamp.h"

#include "base/values.h"
#include "catalog/header.h"
#include "events/feed.h"
#include "node/json.h"

typedef struct Log
{
	Feed *feed;
	int64 height;
	int64 transaction_index;
	int64 index;
	TimestampTz time;
	bool has_time;
	bool needs_time; /* its header has yet to be looked at */
	bool is_removed;
	uint8 topic_count;
	int length; /* of its data */
	uint8 block_hash[ABI_WORD];
	uint8 transaction_hash[ABI_WORD];
	uint8 address[ABI_ADDRESS_BYTES];
	uint8 topics[ABI_MAX_TOPICS][ABI_WORD];
	uint8 data[FLEXIBLE_ARRAY_MEMBER];
} Log;

extern Log *log_from_json(const Json *json, Feed *feed);
extern BlockHash log_block_hash(const Log *log);
extern Header *log_header(const Log *log);
extern bool log_is_of_its_contracts(const Log *log);
extern List *logs_in_order(List *logs, int64 highest);

#endif
