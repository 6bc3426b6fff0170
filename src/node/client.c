/*
 * client.c
 *	  Questions to one node, each answered some time after it is asked.
 *
 * A batch of replies is not a snapshot: the node may reorganise between two of
 * them. So a run of headers is cut at the first that does not link to the last.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "node/client.h"
#include "node/protocol/common.h"

void
node_open(NodeClient *node, const Protocol *protocol, const Endpoint *endpoint,
		  int batch_size)
{
	node->protocol = protocol;
	node->rpc.limit = node->rpc.max_limit = batch_size;
	for (size_t i = 0; i < lengthof(node->contexts); i++)
		node->contexts[i] = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard reply",
												  ALLOCSET_DEFAULT_SIZES);
	node->rpc.http = http_open(endpoint);
}

static MemoryContext
begin_question(NodeClient *node)
{
	node->current = 1 - node->current;
	node->headers = NIL;
	node->failure = NULL;
	node->from_height = node->to_height = NO_HEIGHT;
	MemoryContextReset(node->contexts[node->current]);
	return MemoryContextSwitchTo(node->contexts[node->current]);
}

static RpcProgress
ask(NodeClient *node, NodeQuestion question, List *calls)
{
	node->question = question;
	rpc_send(&node->rpc, calls);
	return RPC_WAITING;
}

void
node_ask_status(NodeClient *node, bool with_marks)
{
	MemoryContext caller = begin_question(node);

	node->status = (NodeStatus){0};
	ask(node, ASK_STATUS, node->protocol->ask_status(with_marks));
	MemoryContextSwitchTo(caller);
}

static int64
direction(const NodeClient *node)
{
	return node->to_height >= node->from_height ? 1 : -1;
}

/* Upwards or downwards. A long range is cut to one batch. */
void
node_ask_heights(NodeClient *node, int64 from, int64 to)
{
	MemoryContext caller = begin_question(node);
	int64 reach = node->rpc.max_limit - 1;
	List *calls = NIL;

	node->from_height = from;
	node->to_height = Max(from - reach, Min(to, from + reach));
	for (int64 height = from; height != node->to_height + direction(node);
		 height += direction(node))
		calls = node->protocol->ask_by_height(calls, height);
	ask(node, node->protocol->height_gives_hash ? ASK_HASHES : ASK_HEADERS, calls);
	MemoryContextSwitchTo(caller);
}

/* Lineage may spell a hash in another way than the node does. */
static List *
ask_by_hash(const NodeClient *node, List *calls, const char *hash)
{
	const char *prefix = strpbrk(hash, "xX");
	char *digits = pstrdup(prefix ? prefix + 1 : hash);

	digits[strspn(digits, "0123456789abcdefABCDEF")] = '\0';
	return node->protocol->ask_by_hash(calls, digits);
}

void
node_ask_header(NodeClient *node, const char *hash)
{
	MemoryContext caller = begin_question(node);

	ask(node, ASK_HEADERS, ask_by_hash(node, NIL, hash));
	MemoryContextSwitchTo(caller);
}

/* By hash and by height in one request, so that a proxy has one node answer both. */
void
node_ask_standing(NodeClient *node, const Header *header)
{
	MemoryContext caller = begin_question(node);

	ask(node, ASK_STANDING,
		node->protocol->ask_by_height(ask_by_hash(node, NIL, header->hash.text),
									  header->height));
	MemoryContextSwitchTo(caller);
}

static RpcProgress
fail_on(NodeClient *node, const RpcCall *call)
{
	node->failure = rpc_call_failure(call);
	return RPC_FAILED;
}

static RpcProgress
take_status(NodeClient *node, List *calls)
{
	if (!node->protocol->read_status(calls, &node->status))
		return fail_on(node, linitial(calls));
	if (node->status.head != NULL)
		return RPC_DONE;
	return ask(node, ASK_HEAD, ask_by_hash(node, NIL, node->status.head_hash));
}

static RpcProgress
take_hashes(NodeClient *node, List *calls)
{
	List *next = NIL;
	ListCell *cell;

	foreach (cell, calls)
	{
		char *hash = json_hex(((RpcCall *) lfirst(cell))->result);

		if (hash == NULL)
		{
			node->failure = rpc_call_failure(lfirst(cell));
			break;
		}
		next = ask_by_hash(node, next, hash);
	}
	return next == NIL ? RPC_DONE : ask(node, ASK_HEADERS, next);
}

static bool
continues_run(const NodeClient *node, const Header *header)
{
	const Header *last = node->headers == NIL ? NULL : llast(node->headers);

	if (last == NULL)
		return true;
	return direction(node) > 0 ? keys_equal(header->parent.key, last->hash.key)
							   : keys_equal(last->parent.key, header->hash.key);
}

/* A height without a header is passed over, since links tell if the chain skips it. */
static void
take_headers(NodeClient *node, List *calls)
{
	ListCell *cell;

	foreach (cell, calls)
	{
		RpcCall *call = lfirst(cell);
		Header *header = node->protocol->read_header(call->result);
		int64 asked = node->from_height + direction(node) * foreach_current_index(cell);

		if (header == NULL || (node->from_height != NO_HEIGHT && header->height != asked))
		{
			if (node->failure == NULL)
				node->failure = rpc_call_failure(call);
		}
		else if (continues_run(node, header))
			node->headers = lappend(node->headers, header);
		else
			break;
	}
}

/* Only the node's word that it has no block at that height counts, and not a failure. */
static RpcProgress
take_standing(NodeClient *node, List *calls)
{
	RpcCall *by_height = llast(calls);
	Header *header = node->protocol->read_header(by_height->result);

	if (list_length(calls) > 1)
		take_headers(node, list_make1(linitial(calls)));
	if (!by_height->answered)
		return ask(node, ASK_STANDING, list_make1(by_height));

	node->key_at_height = header ? header->hash.key : hash_from_json(by_height->result).key;
	if (by_height->failed ? by_height->error_code == node->protocol->past_tip_error &&
								by_height->error_code != 0
						  : by_height->result == NULL || node->key_at_height != NULL)
		return RPC_DONE;
	return fail_on(node, by_height);
}

static RpcProgress
take_answer(NodeClient *node, List *calls)
{
	switch (node->question)
	{
		case ASK_STATUS:
			return take_status(node, calls);
		case ASK_HEAD:
			node->status.head =
				node->protocol->read_header(((RpcCall *) linitial(calls))->result);
			return node->status.head ? RPC_DONE : fail_on(node, linitial(calls));
		case ASK_HASHES:
			return take_hashes(node, calls);
		case ASK_HEADERS:
			take_headers(node, calls);
			break;
		case ASK_STANDING:
			return take_standing(node, calls);
	}
	return RPC_DONE;
}

void
node_resume(NodeClient *node)
{
	MemoryContext caller = MemoryContextSwitchTo(node->contexts[node->current]);

	rpc_resume(&node->rpc);
	MemoryContextSwitchTo(caller);
}

RpcProgress
node_poll(NodeClient *node)
{
	MemoryContext caller = MemoryContextSwitchTo(node->contexts[node->current]);
	RpcProgress progress = rpc_poll(&node->rpc);

	if (progress == RPC_FAILED)
		node->failure = node->rpc.failure;
	else if (progress == RPC_DONE)
		progress = take_answer(node, node->rpc.calls);
	MemoryContextSwitchTo(caller);
	return progress;
}
