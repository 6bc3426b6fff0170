/*
 * bitcoin.c
 *	  Bitcoin Core's RPC, which Litecoin, Dogecoin and others share.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "node/protocol/common.h"

/* For a height past the tip: Bitcoin Core's code, and that of btcd and Zebra. */
#define RPC_INVALID_PARAMETER (-8)
#define RPC_MISC_ERROR (-1)

#define BITS_DIGITS 8
#define MANTISSA_BYTES 3
#define HASH_BYTES 32

static List *
ask_by_hash(List *calls, const char *hash)
{
	return rpc_add(calls, "getblockheader", psprintf("[\"%s\"]", hex_digits_of_hash(hash)));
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
read_header(const Inquiry *inquiry, const Json *block)
{
	Header *header =
		hex_header(inquiry, json_field(block, "height"), json_field(block, "hash"),
				   json_field(block, "previousblockhash"), json_field(block, "time"));

	if (header != NULL)
		header->work = work_of(json_hex(json_field(block, "bits")));
	return header;
}

/* As far as the hashes go. */
static List *
ask_headers_of_hashes(Inquiry *inquiry)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, inquiry->calls)
	{
		const RpcCall *call = lfirst(cell);
		char *hash = json_hex(call->result);

		if (hash == NULL)
		{
			note_lack(inquiry, call,
					  call->error_code == RPC_INVALID_PARAMETER ||
						  call->error_code == RPC_MISC_ERROR);
			break;
		}
		calls = ask_by_hash(calls, hash);
	}
	return calls;
}

static List *
by_height(Inquiry *inquiry)
{
	List *calls = NIL;

	if (inquiry->round == 0)
	{
		for (int i = 0; i < heights_asked(inquiry); i++)
			calls = rpc_add(calls, "getblockhash",
							psprintf("[" INT64_FORMAT "]", height_asked(inquiry, i)));
		return calls;
	}
	if (inquiry->round == 1)
		return ask_headers_of_hashes(inquiry);

	for (int i = 0; i < list_length(inquiry->calls); i++)
	{
		const RpcCall *call = answered_call(inquiry, i);

		if (!keep_header(inquiry, read_header(inquiry, call->result),
						 height_asked(inquiry, i)))
			note_lack(inquiry, call, false);
	}
	return NIL;
}

static List *
by_hash(Inquiry *inquiry)
{
	const RpcCall *call;

	if (inquiry->round == 0)
		return ask_by_hash(NIL, inquiry->hash);

	call = answered_call(inquiry, 0);
	inquiry->off_chain = json_int(json_field(call->result, "confirmations")) < 0;
	if (!keep_header(inquiry, read_header(inquiry, call->result), NO_HEIGHT))
		note_lack(inquiry, call, false);
	return NIL;
}

/*
 * A node reports an initial download whenever its tip is a day old. One that has a header
 * and not yet its block calls that header off the chain, so it counts as syncing too.
 */
static Syncing
read_syncing(const Json *info)
{
	bool initial = json_is(json_field(info, "initialblockdownload"), JSON_KIND_TRUE);

	/* zcashd's way to say it. */
	initial |=
		json_is(json_field(info, "initial_block_download_complete"), JSON_KIND_FALSE);
	if (json_count(json_field(info, "headers")) <= json_count(json_field(info, "blocks")))
		return SYNCING_NO;
	return initial ? SYNCING_YES : SYNCING_MAYBE;
}

static List *
status(Inquiry *inquiry)
{
	const RpcCall *call;
	char *head;

	if (inquiry->round == 0)
		return rpc_add(NIL, "getblockchaininfo", "[]");

	call = answered_call(inquiry, 0);
	if (inquiry->round > 1)
	{
		inquiry->status.head = read_header(inquiry, call->result);
		return inquiry->status.head ? NIL : note_lack(inquiry, call, false);
	}
	head = json_hex(json_field(call->result, "bestblockhash"));
	inquiry->status.network = plain_word(json_field(call->result, "chain"));
	inquiry->status.syncing = read_syncing(call->result);
	if (head != NULL && !inquiry->in_full && inquiry->known_head != NULL &&
		strcmp(inquiry->known_head->hash.text, head) == 0)
	{
		inquiry->status.head = header_copy(inquiry->known_head);
		return NIL;
	}
	return head ? ask_by_hash(NIL, head) : note_lack(inquiry, call, false);
}

const Protocol bitcoin_protocol = {
	.name = "bitcoin",
	.status = status,
	.by_height = by_height,
	.by_hash = by_hash,
	.tells_off_chain = true,
};
