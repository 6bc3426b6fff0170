/*
 * check_receipts.c
 *	  reorg_check_receipts(), which lets any loader prove a block.
 */
#include "postgres.h"

#include "utils/jsonb.h"

#include "base/values.h"
#include "node/json.h"
#include "proof/receipts.h"

#define HEADER_HINT "Pass the result of eth_getBlockByHash or eth_getBlockByNumber."

static const Json *
json_arg(FunctionCallInfo fcinfo, int number, const char *name)
{
	Jsonb *value = PG_GETARG_JSONB_P(number);
	char *text = JsonbToCString(NULL, &value->root, (int) VARSIZE(value));
	bool too_many_values = false;
	const Json *json = json_read(text, (int) strlen(text), true, palloc, &too_many_values);

	if (json == NULL)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("%s has too many values, or is nested too deeply", name),
						errhint("Pass one block at a time.")));
	return json;
}

static void
require(bool holds, const char *message, const char *hint)
{
	if (!holds)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", message),
						errhint("%s", hint)));
}

SQL_FUNCTION(reorg_check_receipts);

Datum
reorg_check_receipts(PG_FUNCTION_ARGS)
{
	const Json *header = json_arg(fcinfo, 0, "header");
	const Json *receipts = json_arg(fcinfo, 1, "receipts");
	uint8 root[KECCAK256_BYTES];
	Commitment commitment;
	Covered covered;
	ReceiptsVerdict verdict;

	commitment_read(&commitment, header);
	require(json_bytes(json_field(header, "receiptsRoot"), root, sizeof(root)),
			"header has no receiptsRoot of 32 bytes", HEADER_HINT);
	require(commitment.transactions != NO_TRANSACTION_LIST,
			"header has no list of transactions", HEADER_HINT);
	require(json_is(receipts, JSON_KIND_ARRAY), "receipts is not an array",
			"Pass the result of eth_getBlockReceipts.");

	verdict = receipts_prove(&commitment, receipts->first,
							 palloc(receipts_scratch_bytes(receipts->first)), &covered);
	if (verdict == RECEIPTS_UNPROVABLE)
		PG_RETURN_NULL();
	PG_RETURN_BOOL(verdict == RECEIPTS_PROVED);
}
