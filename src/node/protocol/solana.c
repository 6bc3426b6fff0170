/*
 * solana.c
 *	  Solana's RPC, at commitment confirmed. A height is a slot.
 *
 * A slot that getBlocks leaves out may be skipped, pruned or yet to come. Only the
 * next block's parent link tells which, so nothing here concludes anything from it.
 */
#include "postgres.h"

#include "base/int64_list.h"
#include "node/protocol/common.h"

#define BASE58_DIGITS "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
#define SHORTEST_HASH 32
#define LONGEST_HASH 44

#define CONFIRMED "\"commitment\":\"confirmed\""

/* The newest slot's block is often not readable yet, and then an older one is the head. */
#define SLOTS_TO_LOOK_BACK 64

enum
{
	ROUND_BEGIN,
	ROUND_SLOTS,
	ROUND_BLOCKS,
	ROUND_OLDER_SLOTS,
	ROUND_OLDER_BLOCKS
};

static char *
base58_hash(const Json *value)
{
	char *hash = json_string(value);
	size_t length = hash ? strspn(hash, BASE58_DIGITS) : 0;

	return length >= SHORTEST_HASH && length <= LONGEST_HASH && hash[length] == '\0' ? hash
																					 : NULL;
}

static List *
ask_block(List *calls, int64 slot)
{
	return rpc_add(calls, "getBlock",
				   psprintf("[%lld,{" CONFIRMED ",\"transactionDetails\":\"none\","
							"\"rewards\":false,\"maxSupportedTransactionVersion\":0}]",
							(long long) slot));
}

/* A block does not name its own slot. */
static int64
slot_of(const RpcCall *call)
{
	return strtoll(call->params + 1, NULL, 10);
}

static Header *
read_block(const Inquiry *inquiry, const RpcCall *call)
{
	int64 slot = slot_of(call);
	int64 parent_slot = json_count(json_field(call->result, "parentSlot"));
	Header *header =
		header_from_parts(inquiry, slot, base58_hash(json_field(call->result, "blockhash")),
						  base58_hash(json_field(call->result, "previousBlockhash")),
						  json_field(call->result, "blockTime"));

	if (header != NULL && parent_slot < slot)
		header->parent_height = parent_slot;
	return header;
}

static List *
ask_slots(int64 low, int64 high)
{
	return rpc_add_for_arrays(
		NIL, "getBlocks",
		psprintf("[%lld,%lld,{" CONFIRMED "}]", (long long) low, (long long) high));
}

/* The getBlock calls for the slots listed, from one end of the range to the other. */
static List *
ask_listed_blocks(const RpcCall *listing, int64 from, int64 to)
{
	Int64List slots = {0};
	int64 last = Min(from, to) - 1;
	List *calls = NIL;

	for (const Json *slot = json_first(listing->result); slot != NULL; slot = slot->next)
		if (json_count(slot) > last && json_count(slot) <= Max(from, to))
			int64s_append(&slots, last = json_count(slot));
	for (int i = 0; i < slots.count; i++)
		calls = ask_block(calls, slots.items[from <= to ? i : slots.count - 1 - i]);
	return calls;
}

static List *
by_height(Inquiry *inquiry)
{
	int64 from = inquiry->from_height;
	int64 to = inquiry->to_height;
	ListCell *cell;

	if (inquiry->round == ROUND_BEGIN)
		return ask_slots(Min(from, to), Max(from, to));
	if (inquiry->round == ROUND_SLOTS)
	{
		const RpcCall *listing = answered_call(inquiry, 0);
		List *calls = ask_listed_blocks(listing, from, to);

		if (!json_is(listing->result, JSON_KIND_ARRAY))
			return note_lack(inquiry, listing, false);

		/* A walk down begins at a slot that is known to have a block, listed or not. */
		if (from > to && (calls == NIL || slot_of(linitial(calls)) != from))
			calls = list_concat(ask_block(NIL, from), calls);
		inquiry->no_such_block = calls == NIL;
		inquiry->failure = calls == NIL ? "getBlocks listed no block" : NULL;
		return calls;
	}

	foreach (cell, inquiry->calls)
		if (!keep_header(inquiry, read_block(inquiry, lfirst(cell)), NO_HEIGHT))
			note_lack(inquiry, lfirst(cell), false);
	return NIL;
}

static List *
ask_newest_slots(const Inquiry *inquiry)
{
	List *calls = rpc_add(NIL, "getSlot", "[{" CONFIRMED "}]");

	if (inquiry->in_full)
		calls = rpc_add_optional(calls, "getGenesisHash", "[]");
	return inquiry->with_marks
			   ? rpc_add_optional(calls, "getSlot", "[{\"commitment\":\"finalized\"}]")
			   : calls;
}

static List *
take_newest_slots(Inquiry *inquiry)
{
	int64 head = json_count(answered_call(inquiry, 0)->result);
	char *genesis =
		inquiry->in_full ? base58_hash(answered_call(inquiry, 1)->result) : NULL;
	int64 finalized = inquiry->with_marks
						  ? json_count(((RpcCall *) llast(inquiry->calls))->result)
						  : NO_HEIGHT;
	List *calls;

	if (head < 0)
		return note_lack(inquiry, answered_call(inquiry, 0), false);
	inquiry->status.network = genesis ? psprintf("genesis %s", genesis) : NULL;
	if (!inquiry->in_full && finalized < 0 && inquiry->known_head != NULL &&
		inquiry->known_head->height == head)
	{
		inquiry->status.head = header_copy(inquiry->known_head);
		return NIL;
	}
	inquiry->to_height = head;
	calls = ask_block(NIL, head);
	if (finalized < 0)
		return calls;
	calls = ask_block(calls, finalized);
	((RpcCall *) llast(calls))->optional = true;
	return calls;
}

/* The first, second, fourth, eighth and so on. */
static List *
thinned(List *calls)
{
	List *few = NIL;

	for (int place = 1; place <= list_length(calls); place *= 2)
		few = lappend(few, list_nth(calls, place - 1));
	return few;
}

static List *
status(Inquiry *inquiry)
{
	NodeStatus *status = &inquiry->status;
	int64 newest = inquiry->to_height;
	int64 oldest = Max(newest - SLOTS_TO_LOOK_BACK, 0);

	switch (inquiry->round)
	{
		case ROUND_BEGIN:
			return ask_newest_slots(inquiry);
		case ROUND_SLOTS:
			return take_newest_slots(inquiry);
		case ROUND_BLOCKS:
			status->head = read_block(inquiry, answered_call(inquiry, 0));
			if (list_length(inquiry->calls) > 1)
				status->finalized = read_block(inquiry, answered_call(inquiry, 1));
			if (status->head != NULL)
				return NIL;
			note_lack(inquiry, answered_call(inquiry, 0), false);
			return ask_slots(oldest, newest);
		case ROUND_OLDER_SLOTS:
			return thinned(ask_listed_blocks(answered_call(inquiry, 0), newest, oldest));
		default:
			for (int i = 0; i < list_length(inquiry->calls) && status->head == NULL; i++)
				status->head = read_block(inquiry, answered_call(inquiry, i));
			return NIL;
	}
}

const Protocol solana_protocol = {
	.name = "solana",
	.status = status,
	.by_height = by_height,
};
