/*
 * protocol_evm.c
 *	  The Ethereum execution API.
 */
#include "postgres.h"

#include "protocol.h"

/* The order of the calls in a status batch. */
enum
{
	CALL_LATEST,
	CALL_CHAIN_ID,
	CALL_SYNCING,
	CALL_SAFE,
	CALL_FINALIZED
};

static List *
ask_by_tag(List *calls, const char *tag)
{
	return rpc_add(calls, "eth_getBlockByNumber", psprintf("[\"%s\",false]", tag));
}

static List *
ask_by_height(List *calls, int64 height)
{
	return ask_by_tag(calls, psprintf("0x%llx", (unsigned long long) height));
}

static List *
ask_by_hash(List *calls, const char *hash)
{
	return rpc_add(calls, "eth_getBlockByHash", psprintf("[\"0x%s\",false]", hash));
}

static Header *
read_header(const Json *block)
{
	Header *header =
		header_from_json(json_field(block, "number"), json_field(block, "hash"),
						 json_field(block, "parentHash"), json_field(block, "timestamp"));
	const Json *difficulty = json_field(block, "difficulty");

	/* It is 0 under proof of stake, where every block counts alike. */
	if (header != NULL && json_hex(difficulty) != NULL && json_count(difficulty) != 0)
		header->work = numeric_from_hex(json_hex(difficulty));
	return header;
}

static List *
ask_status(bool with_marks)
{
	List *calls = ask_by_tag(NIL, "latest");

	calls = rpc_add(calls, "eth_chainId", "[]");
	calls = rpc_add(calls, "eth_syncing", "[]");
	return with_marks ? ask_by_tag(ask_by_tag(calls, "safe"), "finalized") : calls;
}

/* NULL for a call that failed or was not made: all but the first are optional. */
static const Json *
result_of(List *calls, int index)
{
	return index < list_length(calls) ? ((RpcCall *) list_nth(calls, index))->result : NULL;
}

static bool
read_status(List *calls, NodeStatus *status)
{
	int64 chain_id = json_count(result_of(calls, CALL_CHAIN_ID));
	const Json *syncing = result_of(calls, CALL_SYNCING);

	status->head = read_header(result_of(calls, CALL_LATEST));
	status->network = chain_id >= 0 ? psprintf("chain id " INT64_FORMAT, chain_id) : NULL;
	status->syncing =
		json_is(syncing, JSON_TOKEN_OBJECT_START) || json_is(syncing, JSON_TOKEN_TRUE);
	status->safe = read_header(result_of(calls, CALL_SAFE));
	status->finalized = read_header(result_of(calls, CALL_FINALIZED));
	return status->head != NULL;
}

const Protocol evm_protocol = {
	.name = "evm",
	.ask_status = ask_status,
	.read_status = read_status,
	.ask_by_height = ask_by_height,
	.ask_by_hash = ask_by_hash,
	.read_header = read_header,
};
