/*
 * evm.c
 *	  The Ethereum execution API.
 */
#include "postgres.h"

#include "node/protocol/common.h"
#include "proof/commitment.h"

#define BY_NUMBER "eth_getBlockByNumber"

static Header *
read_header(const Inquiry *inquiry, const Json *block)
{
	Header *header =
		hex_header(inquiry, json_field(block, "number"), json_field(block, "hash"),
				   json_field(block, "parentHash"), json_field(block, "timestamp"));
	const Json *difficulty = json_field(block, "difficulty");

	/* It is 0 under proof of stake, where every block counts alike. */
	if (header != NULL && json_hex(difficulty) != NULL && json_count(difficulty) != 0)
		header->work = numeric_from_hex(json_hex(difficulty));
	if (header != NULL && json_field(block, "receiptsRoot") != NULL)
	{
		header->commitment = palloc(sizeof(Commitment));
		commitment_read(header->commitment, block);
	}
	return header;
}

static void
take_header(Inquiry *inquiry, const RpcCall *call, int64 height)
{
	if (!keep_header(inquiry, read_header(inquiry, call->result), height))
		note_lack(inquiry, call, !call->failed && call->result == NULL);
}

static List *
by_height(Inquiry *inquiry)
{
	List *calls = NIL;

	for (int i = 0; i < heights_asked(inquiry); i++)
	{
		int64 height = height_asked(inquiry, i);

		if (inquiry->round == 0)
			calls = rpc_add_for_arrays(
				calls, BY_NUMBER,
				psprintf("[\"0x%llx\",false]", (unsigned long long) height));
		else
			take_header(inquiry, answered_call(inquiry, i), height);
	}
	return calls;
}

static List *
by_hash(Inquiry *inquiry)
{
	if (inquiry->round == 0)
		return rpc_add_for_arrays(
			NIL, "eth_getBlockByHash",
			psprintf("[\"0x%s\",false]", hex_digits_of_hash(inquiry->hash)));
	take_header(inquiry, answered_call(inquiry, 0), NO_HEIGHT);
	return NIL;
}

static List *
status_calls(const Inquiry *inquiry)
{
	List *calls = rpc_add_for_arrays(NIL, BY_NUMBER, "[\"latest\",false]");

	if (inquiry->in_full)
		calls = rpc_add_optional(rpc_add_optional(calls, "eth_chainId", "[]"),
								 "eth_syncing", "[]");
	if (inquiry->with_marks)
		calls = rpc_add_optional(rpc_add_optional(calls, BY_NUMBER, "[\"safe\",false]"),
								 BY_NUMBER, "[\"finalized\",false]");
	return calls;
}

/*
 * geth gives an object for as long as it indexes transactions, and Tron whenever it has
 * a peer. But reth gives one with no higher block while it does sync.
 */
static Syncing
read_syncing(const RpcCall *call, int64 *blocks_to_come)
{
	int64 current = json_count(json_field(call->result, "currentBlock"));
	int64 highest = json_count(json_field(call->result, "highestBlock"));

	*blocks_to_come = current >= 0 ? Max(highest - current, 0) : 0;
	if (call->result == NULL)
		return call->error_code == RPC_METHOD_NOT_FOUND ? SYNCING_NO : SYNCING_UNSAID;
	if (json_is(call->result, JSON_KIND_OBJECT))
		return current >= 0 && current >= highest ? SYNCING_MAYBE : SYNCING_YES;
	return json_is(call->result, JSON_KIND_TRUE) ? SYNCING_YES : SYNCING_NO;
}

static List *
status(Inquiry *inquiry)
{
	NodeStatus *status = &inquiry->status;
	int next = 0;

	if (inquiry->round == 0)
		return status_calls(inquiry);

	status->head = read_header(inquiry, answered_call(inquiry, next++)->result);
	if (status->head == NULL)
		return note_lack(inquiry, answered_call(inquiry, 0), false);
	if (inquiry->in_full)
	{
		int64 id = json_count(answered_call(inquiry, next++)->result);

		status->network = id >= 0 ? psprintf("chain id " INT64_FORMAT, id) : NULL;
		status->syncing =
			read_syncing(answered_call(inquiry, next++), &status->blocks_to_come);
	}
	if (inquiry->with_marks)
	{
		status->safe = read_header(inquiry, answered_call(inquiry, next++)->result);
		status->finalized = read_header(inquiry, answered_call(inquiry, next)->result);
	}
	return NIL;
}

const Protocol evm_protocol = {
	.name = "evm",
	.status = status,
	.by_height = by_height,
	.by_hash = by_hash,
};
