/*
 * source.h
 *	  The endpoints that logs are fetched from.
 */
#ifndef REORG_EVENTS_SOURCE_H
#define REORG_EVENTS_SOURCE_H

#include "datatype/timestamp.h"

#include "node/rpc.h"

/* A pause that doubles with each failure in a row. */
typedef struct Rest
{
	TimestampTz until;
	int failures;
} Rest;

typedef struct Source
{
	MemoryContext context;
	const Endpoint *endpoint;
	int place; /* in order of preference */
	List *idle_clients;
	Rest rest;
} Source;

extern List *sources_open(List *endpoints);
extern void sources_close(List *sources);
extern int64 sources_height(List *sources);
extern Source *source_with_height(List *sources, int place, int64 height, uint32 excluded);
extern RpcClient *source_lend_client(Source *source);
extern void source_take_back(Source *source, RpcClient *client);
extern void rest_longer(Rest *rest, long retry_after);
extern bool is_resting(const Rest *rest);

#endif
