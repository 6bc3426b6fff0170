/*
 * client.h
 *	  Questions to one node, each answered some time after it is asked.
 */
#ifndef REORG_NODE_CLIENT_H
#define REORG_NODE_CLIENT_H

#include "node/protocol.h"

typedef enum NodeQuestion
{
	ASK_STATUS,
	ASK_HEAD, /* the second half of ASK_STATUS, for some protocols */
	ASK_HASHES,
	ASK_HEADERS,
	ASK_STANDING
} NodeQuestion;

typedef struct NodeClient
{
	const Protocol *protocol;
	RpcClient rpc;
	NodeQuestion question;

	/* A question takes over the older one, so the answer before it stays valid. */
	MemoryContext contexts[2];
	int current;

	int64 from_height; /* NO_HEIGHT unless it asks by height */
	int64 to_height;

	/* The answer. */
	NodeStatus status;
	List *headers;		  /* in the order asked, each linked to the next */
	const char *failure;  /* or why "headers" is short */
	bytea *key_at_height; /* for ASK_STANDING; NULL if the node has no block there */
} NodeClient;

extern void node_open(NodeClient *node, const Protocol *protocol, const Endpoint *endpoint,
					  int batch_size);
extern void node_ask_status(NodeClient *node, bool with_marks);
extern void node_ask_heights(NodeClient *node, int64 from, int64 to);
extern void node_ask_header(NodeClient *node, const char *hash);
extern void node_ask_standing(NodeClient *node, const Header *header);
extern void node_resume(NodeClient *node);
extern RpcProgress node_poll(NodeClient *node);

#endif
