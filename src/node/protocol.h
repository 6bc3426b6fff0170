/*
 * protocol.h
 *	  How to ask one kind of node for headers.
 *
 * A further protocol is a file that fills in a Protocol, and a line in protocol.c.
 * Methods, parameters, errors and the spelling of hashes are known only there.
 */
#ifndef REORG_NODE_PROTOCOL_H
#define REORG_NODE_PROTOCOL_H

#include "catalog/header.h"
#include "node/rpc.h"

typedef enum Syncing
{
	SYNCING_NO,
	SYNCING_MAYBE, /* it is busy, and knows of no higher block */
	SYNCING_YES,
	SYNCING_UNSAID /* the call failed this time */
} Syncing;

typedef struct NodeStatus
{
	Header *head;
	char *network; /* NULL if the node does not say */
	Syncing syncing;
	int64 blocks_to_come; /* while it syncs; 0 if it does not say */
	Header *safe;		  /* NULL if the node has no such mark */
	Header *finalized;
} NodeStatus;

/* One question to a node, which may take several rounds of calls. */
typedef struct Inquiry
{
	int round;	 /* how many have been answered */
	List *calls; /* of the last one */

	bool check_parents;
	bool in_full; /* a status is to have the network and the syncing too */
	bool with_marks;
	Header *known_head; /* which need not be fetched again; may be NULL */
	int64 from_height;	/* upwards or downwards; NO_HEIGHT unless it asks by height */
	int64 to_height;
	const char *hash; /* as lineage spells it */

	NodeStatus status;
	List *headers;		 /* in the order asked; parent_height is set if the node gave it */
	const char *failure; /* why the first thing that is lacking is */
	bool no_such_block;	 /* that was the node's word, and not a failure to answer */
	bool off_chain;		 /* by hash: the node knows it, and says that it is not canonical */
} Inquiry;

/* Reads the last round's answers, and returns the next round's calls, or NIL at the end. */
typedef List *(*InquiryRound)(Inquiry *inquiry);

typedef struct Protocol
{
	const char *name;
	InquiryRound status;
	InquiryRound by_height;
	InquiryRound by_hash; /* NULL if it cannot be asked */
	bool tells_off_chain;

	HttpDialect http;
	bool refuses_batches;
	int most_heights; /* in one question; 0 for any number */
} Protocol;

extern const Protocol evm_protocol;
extern const Protocol bitcoin_protocol;
extern const Protocol monero_protocol;
extern const Protocol solana_protocol;

extern const Protocol *protocol_by_name(const char *name);

#endif
