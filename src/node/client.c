/*
 * client.c
 *	  Questions to one node, each answered some time after it is asked.
 *
 * A batch of replies is not a snapshot: the node may reorganise between two of
 * them. So a run of headers is cut at the first that does not link to the last.
 * Where a header names no parent, the heights are read twice, and if nothing
 * changed meanwhile its parent is the header one below.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "node/client.h"

/* So that a question which begins at a known header also finds a new one. */
#define FEWEST_HEIGHTS 2

void
node_open(NodeClient *node, const Protocol *protocol, RpcEndpoint *endpoint,
		  bool check_parents)
{
	node->protocol = protocol;
	node->check_parents = check_parents;
	node->most_heights = Max(endpoint->endpoint->batch_size, FEWEST_HEIGHTS);
	if (protocol->most_heights > 0)
		node->most_heights = Min(node->most_heights, protocol->most_heights);
	for (size_t i = 0; i < lengthof(node->contexts); i++)
		node->contexts[i] = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard reply",
												  ALLOCSET_DEFAULT_SIZES);
	node->rpc = rpc_open(endpoint);
}

/* False if the inquiry is at its end. */
static bool
send_next_round(NodeClient *node)
{
	List *calls = node->round(&node->inquiry);

	if (calls == NIL)
		return false;
	node->inquiry.round++;
	node->inquiry.calls = calls;
	rpc_send(&node->rpc, calls, NULL);
	return true;
}

static void
ask(NodeClient *node, InquiryRound round, Inquiry inquiry)
{
	MemoryContext caller;

	node->current = 1 - node->current;
	MemoryContextReset(node->contexts[node->current]);
	caller = MemoryContextSwitchTo(node->contexts[node->current]);
	node->round = round;
	node->inquiry = inquiry;
	node->inquiry.check_parents = node->check_parents;
	node->inquiry.hash = inquiry.hash ? pstrdup(inquiry.hash) : NULL;
	node->first_read.headers = NIL;
	(void) send_next_round(node);
	MemoryContextSwitchTo(caller);
}

/* "known_head" may be NULL. It must last until the answer has come. */
void
node_ask_status(NodeClient *node, bool in_full, bool with_marks, Header *known_head)
{
	ask(node, node->protocol->status,
		(Inquiry){.from_height = NO_HEIGHT,
				  .in_full = in_full,
				  .with_marks = with_marks,
				  .known_head = known_head});
}

/* Upwards or downwards. A long range is cut to one batch. */
void
node_ask_heights(NodeClient *node, int64 from, int64 to)
{
	int64 reach = node->most_heights - 1;

	ask(node, node->protocol->by_height,
		(Inquiry){.from_height = from,
				  .to_height = Max(from - reach, Min(to, from + reach))});
}

void
node_ask_header(NodeClient *node, const char *hash)
{
	ask(node, node->protocol->by_hash, (Inquiry){.from_height = NO_HEIGHT, .hash = hash});
}

static bool
lacks_parent(const Header *header)
{
	return header->parent.key == NULL && header->height > 0;
}

static bool
any_lacks_parent(List *headers)
{
	ListCell *cell;

	foreach (cell, headers)
		if (lacks_parent(lfirst(cell)))
			return true;
	return false;
}

/* Upwards, and from one height lower. */
static void
read_again(NodeClient *node)
{
	const Inquiry *first = &node->first_read;

	node->first_read = node->inquiry;
	node->inquiry =
		(Inquiry){.check_parents = node->check_parents,
				  .from_height = Max(Min(first->from_height, first->to_height) - 1, 0),
				  .to_height = Max(first->from_height, first->to_height)};
	(void) send_next_round(node);
}

/* Keep the first reading as far as the second repeats it, and give it its parents. */
static void
link_by_height(NodeClient *node)
{
	Inquiry second = node->inquiry;
	Header **at = palloc0((second.to_height - second.from_height + 1) * sizeof(Header *));
	ListCell *cell;

	foreach (cell, second.headers)
		at[((Header *) lfirst(cell))->height - second.from_height] = lfirst(cell);

	node->inquiry = node->first_read;
	foreach (cell, node->inquiry.headers)
	{
		Header *header = lfirst(cell);
		int64 place = header->height - second.from_height;

		if (at[place] == NULL || !keys_equal(at[place]->hash.key, header->hash.key))
		{
			node->inquiry.headers =
				list_truncate(node->inquiry.headers, foreach_current_index(cell));
			node->inquiry.no_such_block = false;
			node->inquiry.failure = second.failure
										? second.failure
										: "the node's blocks changed as they were read";
			return;
		}
		if (lacks_parent(header) && at[place - 1] != NULL &&
			!keys_equal(at[place - 1]->hash.key, header->hash.key))
			header->parent = at[place - 1]->hash;
	}
}

/* A height without a header is passed over, since links tell if the chain skips it. */
static List *
linked_run(List *headers)
{
	for (int i = 1; i < list_length(headers); i++)
	{
		const Header *one = list_nth(headers, i - 1);
		const Header *other = list_nth(headers, i);

		if (one->height < other->height ? !keys_equal(other->parent.key, one->hash.key)
										: !keys_equal(one->parent.key, other->hash.key))
			return list_truncate(headers, i);
	}
	return headers;
}

static RpcProgress
finish_heights(NodeClient *node)
{
	if (node->first_read.headers != NIL)
		link_by_height(node);
	else if (any_lacks_parent(node->inquiry.headers))
	{
		read_again(node);
		return RPC_WAITING;
	}
	node->inquiry.headers = linked_run(node->inquiry.headers);
	return RPC_DONE;
}

static RpcProgress
finish_status(NodeClient *node)
{
	const Header *head = node->inquiry.status.head;

	/* Nothing would check a damaged head that was taken by its height. */
	if (head != NULL && node->check_parents && lacks_parent(head) && head->height > 1)
	{
		node->inquiry.failure = "the node's head is malformed: it names no parent";
		return RPC_FAILED;
	}
	return head ? RPC_DONE : RPC_FAILED;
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
		node->inquiry.failure = node->rpc.failure;
	else if (progress == RPC_DONE && send_next_round(node))
		progress = RPC_WAITING;
	else if (progress == RPC_DONE && node->round == node->protocol->status)
		progress = finish_status(node);
	else if (progress == RPC_DONE && node->round == node->protocol->by_height)
		progress = finish_heights(node);
	MemoryContextSwitchTo(caller);
	return progress;
}
