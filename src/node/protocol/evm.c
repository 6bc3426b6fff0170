/*
 * evm.c
 *	  The Ethereum execution API.
 */
#include "postgres.h"

#include "node/protocol.h"
#include "node/protocol/common.h"

/* The order of the calls in a status batch. */
enum
{
	CALL_LATEST,
	CALL_CHAIN_ID,
	CALL_SYNCING,
	CALL_SAFE,
	CALL_FINALIZED
};

#define BY_NUMBER "eth_getBlockByNumber"

static List *
ask_by_height(List *calls, int64 height)
{
	return rpc_add(calls, BY_NUMBER,
				   psprintf("[\"0x%llx\",false]", (unsigned long long) height));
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
	List *calls = rpc_add(NIL, BY_NUMBER, "[\"latest\",false]");

	calls = rpc_add_optional(calls, "eth_chainId", "[]");
	calls = rpc_add_optional(calls, "eth_syncing", "[]");
	if (!with_marks)
		return calls;
	calls = rpc_add_optional(calls, BY_NUMBER, "[\"safe\",false]");
	return rpc_add_optional(calls, BY_NUMBER, "[\"finalized\",false]");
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
	status->syncing_is_unknown =
		syncing == NULL &&
		((RpcCall *) list_nth(calls, CALL_SYNCING))->error_code != RPC_METHOD_NOT_FOUND;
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
