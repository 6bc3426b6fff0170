/*
 * pool.h
 *	  What all who call an endpoint have in common: its rate, and its count of calls.
 */
#ifndef REORG_NODE_POOL_H
#define REORG_NODE_POOL_H

#include "datatype/timestamp.h"

#include "catalog/endpoint.h"

extern void pool_attach(void);
extern int pool_most_calls(const Endpoint *endpoint);
extern TimestampTz pool_take_turn(const Endpoint *endpoint, int calls);

/* For the follower. */
extern void pool_put_headers_first(const Endpoint *endpoint, TimestampTz until);
extern int64 pool_shortest_poll_ms(const Endpoint *endpoint);

/* For loaders. */
extern TimestampTz pool_free_at(const Endpoint *endpoint);
extern void pool_note_throttled(const Endpoint *endpoint);

#endif
