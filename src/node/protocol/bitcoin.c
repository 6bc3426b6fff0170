/*
 * bitcoin.c
 *	  Bitcoin Core's RPC, which Litecoin, Dogecoin and others share.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "node/protocol.h"
#include "node/protocol/common.h"

#define RPC_INVALID_PARAMETER (-8)
#define MAX_NETWORK_NAME 32
#define BITS_DIGITS 8
#define MANTISSA_BYTES 3
#define HASH_BYTES 32

static List *
ask_by_height(List *calls, int64 height)
{
	return rpc_add(calls, "getblockhash", psprintf("[" INT64_FORMAT "]", height));
}

static List *
ask_by_hash(List *calls, const char *hash)
{
	return rpc_add(calls, "getblockheader", psprintf("[\"%s\"]", hash));
}

/* The hex digits of mantissa * 256^bytes. */
static char *
shifted(const char *mantissa, int bytes)
{
	return psprintf("%s%0*d", mantissa, 2 * bytes, 0);
}

/* 2^256 / (target + 1), where "bits" is a length in bytes and then a mantissa. */
static Numeric
work_of(const char *bits)
{
	static char last_bits[BITS_DIGITS + 1];
	static Numeric last_work = NULL;
	int length;
	Datum target;
	Datum work;

	if (bits == NULL || strlen(bits) != BITS_DIGITS || bits[1] == 'x')
		return NULL;
	length = (int) (strtoul(bits, NULL, 16) >> (8 * MANTISSA_BYTES));
	if (length <= MANTISSA_BYTES || length > HASH_BYTES)
		return NULL;

	/* The target changes once in 2,016 blocks, and this is slow. */
	if (last_work == NULL || strcmp(bits, last_bits) != 0)
	{
		MemoryContext caller;

		target =
			NumericGetDatum(numeric_from_hex(shifted(bits + 2, length - MANTISSA_BYTES)));
		work = DirectFunctionCall2(
			numeric_div_trunc, NumericGetDatum(numeric_from_hex(shifted("1", HASH_BYTES))),
			DirectFunctionCall1(numeric_inc, target));
		if (last_work != NULL)
			pfree(last_work);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		last_work = DatumGetNumericCopy(work);
		MemoryContextSwitchTo(caller);
		strlcpy(last_bits, bits, sizeof(last_bits));
	}
	return DatumGetNumericCopy(NumericGetDatum(last_work));
}

static Header *
read_header(const Json *block)
{
	Header *header =
		header_from_json(json_field(block, "height"), json_field(block, "hash"),
						 json_field(block, "previousblockhash"), json_field(block, "time"));

	if (header != NULL)
		header->work = work_of(json_hex(json_field(block, "bits")));
	return header;
}

static List *
ask_status(bool with_marks)
{
	return rpc_add(NIL, "getblockchaininfo", "[]");
}

static char *
network_name(const Json *name)
{
	char *string = json_string(name);

	if (string == NULL || strlen(string) > MAX_NETWORK_NAME)
		return NULL;
	return string[strspn(string, "abcdefghijklmnopqrstuvwxyz0123456789")] ? NULL : string;
}

static bool
read_status(List *calls, NodeStatus *status)
{
	const Json *info = ((RpcCall *) linitial(calls))->result;

	status->head_hash = json_hex(json_field(info, "bestblockhash"));
	status->network = network_name(json_field(info, "chain"));

	/* A node also reports an initial download whenever its tip is a day old. */
	status->syncing =
		json_is(json_field(info, "initialblockdownload"), JSON_TOKEN_TRUE) &&
		json_count(json_field(info, "headers")) > json_count(json_field(info, "blocks"));
	return status->head_hash != NULL;
}

const Protocol bitcoin_protocol = {
	.name = "bitcoin",
	.ask_status = ask_status,
	.read_status = read_status,
	.ask_by_height = ask_by_height,
	.ask_by_hash = ask_by_hash,
	.height_gives_hash = true,
	.past_tip_error = RPC_INVALID_PARAMETER,
	.read_header = read_header,
};
