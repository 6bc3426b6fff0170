/*
 * client.h
 *	  Questions to one node, each answered some time after it is asked.
 */
#ifndef REORG_NODE_CLIENT_H
#define REORG_NODE_CLIENT_H

#include "node/protocol.h"

typedef struct NodeClient
{
	const Protocol *protocol;
	RpcClient rpc;
	bool check_parents;
	int most_heights;

	/* A question takes over the older one, so the answer before it stays valid. */
	MemoryContext contexts[2];
	int current;

	InquiryRound round;
	Inquiry inquiry;	/* its headers are a run, each linked to the next */
	Inquiry first_read; /* while heights are read again; else its headers are NIL */
} NodeClient;

extern void node_open(NodeClient *node, const Protocol *protocol, RpcEndpoint *endpoint,
					  bool check_parents);
extern void node_ask_status(NodeClient *node, bool in_full, bool with_marks,
							Header *known_head);
extern void node_ask_heights(NodeClient *node, int64 from, int64 to);
extern void node_ask_header(NodeClient *node, const char *hash);
extern void node_resume(NodeClient *node);
extern RpcProgress node_poll(NodeClient *node);

#endif
