/*
 * monero.c
 *	  The RPC of monerod.
 *
 * Parameters must be named: it ignores an array, and answers with the genesis block.
 */
#include "postgres.h"

#include "node/protocol/common.h"

#define ERROR_TOO_BIG_HEIGHT (-2)

/* A restricted node's limit, less the header below that a second reading adds. */
#define MOST_HEIGHTS 999

enum
{
	CALL_LAST_HEADER,
	CALL_INFO
};

/* A node that is not ready says so in a result, and not with an error. */
static const Json *
result_of(Inquiry *inquiry, const RpcCall *call)
{
	char *status = json_string(json_field(call->result, "status"));

	if (status != NULL && strcmp(status, "BUSY") == 0)
		inquiry->failure = "the node is busy";
	return status != NULL && strcmp(status, "OK") == 0 ? call->result : NULL;
}

static Header *
read_header(const Inquiry *inquiry, const Json *block)
{
	Header *header =
		hex_header(inquiry, json_field(block, "height"), json_field(block, "hash"),
				   json_field(block, "prev_hash"), json_field(block, "timestamp"));
	char *difficulty = json_hex(json_field(block, "wide_difficulty"));

	if (header != NULL && difficulty != NULL)
		header->work = numeric_from_hex(difficulty);
	return header;
}

static List *
by_height(Inquiry *inquiry)
{
	int64 low = Min(inquiry->from_height, inquiry->to_height);
	int64 high = Max(inquiry->from_height, inquiry->to_height);
	List *blocks = NIL;
	const RpcCall *call;

	if (inquiry->round == 0)
		return rpc_add_for_arrays(NIL, "get_block_headers_range",
								  psprintf("{\"start_height\":%lld,\"end_height\":%lld}",
										   (long long) low, (long long) high));

	call = answered_call(inquiry, 0);
	for (const Json *block = json_first(json_field(result_of(inquiry, call), "headers"));
		 block != NULL; block = block->next)
		blocks = lappend(blocks, (void *) block);

	for (int i = 0; i < heights_asked(inquiry); i++)
	{
		int64 height = height_asked(inquiry, i);
		int place = (int) (height - low);

		if (place >= list_length(blocks) ||
			!keep_header(inquiry, read_header(inquiry, list_nth(blocks, place)), height))
			note_lack(inquiry, call, call->error_code == ERROR_TOO_BIG_HEIGHT);
	}
	return NIL;
}

static List *
by_hash(Inquiry *inquiry)
{
	const Json *block;

	if (inquiry->round == 0)
		return rpc_add(NIL, "get_block_header_by_hash",
					   psprintf("{\"hash\":\"%s\"}", hex_digits_of_hash(inquiry->hash)));

	block = json_field(result_of(inquiry, answered_call(inquiry, 0)), "block_header");
	inquiry->off_chain = json_is(json_field(block, "orphan_status"), JSON_KIND_TRUE);
	if (!keep_header(inquiry, read_header(inquiry, block), NO_HEIGHT))
		note_lack(inquiry, answered_call(inquiry, 0), false);
	return NIL;
}

static List *
status(Inquiry *inquiry)
{
	NodeStatus *status = &inquiry->status;
	const RpcCall *last;
	const Json *info;

	if (inquiry->round == 0)
	{
		List *calls = rpc_add(NIL, "get_last_block_header", "{}");

		return inquiry->in_full ? rpc_add(calls, "get_info", "{}") : calls;
	}

	last = answered_call(inquiry, CALL_LAST_HEADER);
	status->head =
		read_header(inquiry, json_field(result_of(inquiry, last), "block_header"));
	if (status->head == NULL)
		return note_lack(inquiry, last, false);
	if (!inquiry->in_full)
		return NIL;

	info = result_of(inquiry, answered_call(inquiry, CALL_INFO));
	status->network = plain_word(json_field(info, "nettype"));
	if (info == NULL)
		status->syncing = SYNCING_UNSAID;
	else if (json_count(json_field(info, "target_height")) >
			 json_count(json_field(info, "height")))
		status->syncing = SYNCING_YES;
	else if (json_is(json_field(info, "busy_syncing"), JSON_KIND_TRUE) ||
			 json_is(json_field(info, "synchronized"), JSON_KIND_FALSE))
		status->syncing = SYNCING_MAYBE;
	return NIL;
}

const Protocol monero_protocol = {
	.name = "monero",
	.status = status,
	.by_height = by_height,
	.by_hash = by_hash,
	.tells_off_chain = true,
	.http = {.default_path = "/json_rpc", .digest_login = true},
	.refuses_batches = true,
	.most_heights = MOST_HEIGHTS,
};
