/*
 * protocol.h
 *	  How to ask one kind of node for headers.
 *
 * A further protocol is a file that fills in this struct, and a line in
 * protocol.c.
 */
#ifndef REORG_NODE_PROTOCOL_H
#define REORG_NODE_PROTOCOL_H

#include "catalog/header.h"
#include "node/rpc.h"

typedef struct NodeStatus
{
	Header *head;	 /* NULL if it has to be fetched */
	char *head_hash; /* then by this */
	char *network;	 /* NULL if the node does not say */
	bool syncing;
	bool syncing_is_unknown; /* the call failed this time */
	Header *safe;			 /* NULL if the node has no such mark */
	Header *finalized;
} NodeStatus;

typedef struct Protocol
{
	const char *name;

	/* read_status() is false if the first call did not give a head. */
	List *(*ask_status)(bool with_marks);
	bool (*read_status)(List *calls, NodeStatus *status);

	List *(*ask_by_height)(List *calls, int64 height);
	List *(*ask_by_hash)(List *calls, const char *hash);
	bool height_gives_hash; /* and a second call the header */
	int past_tip_error; /* the code for a height with no block; 0 if the result is null */

	/* NULL if the result is not a header. */
	Header *(*read_header)(const Json *result);
} Protocol;

extern const Protocol evm_protocol;
extern const Protocol bitcoin_protocol;

extern const Protocol *protocol_by_name(const char *name);

#endif
