/*
 * bitcoin.c
 *	  The rounds of a fetch from a Bitcoin node.
 *
 * First come the hashes that are not recorded, and then each block by its hash. Its
 * transactions must reproduce its Merkle root. A fetch of no blocks gets only the header
 * below it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/hash_key.h"
#include "fetch/bitcoin.h"
#include "fetch/checks.h"
#include "node/protocol/common.h"
#include "proof/merkle.h"

#define MALFORMED "the node gave a malformed block"

bool
is_bitcoin(const FollowSettings *settings)
{
	return strcmp(settings->protocol, "bitcoin") == 0;
}

static List *
ask_hash(List *calls, int64 height)
{
	return rpc_add(calls, "getblockhash", psprintf("[" INT64_FORMAT "]", height));
}

static void
make_exams(Fetch *fetch, const Chain *chain)
{
	MemoryContext round = MemoryContextSwitchTo(fetch->context);

	for (int64 height = Min(fetch->from, fetch->to); height <= fetch->to; height++)
	{
		Exam *exam = add_exam(fetch, height);

		exam->header = canonical_at(chain, height);
		exam->stage = exam->header ? STAGE_LIST : STAGE_HEADER;
	}
	MemoryContextSwitchTo(round);
}

static List *
ask_for_stage(Fetch *fetch, Stage stage)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, fetch->exams)
	{
		Exam *exam = lfirst(cell);
		const char *hash =
			exam->header ? hex_digits_of_hash(exam->header->hash.text) : NULL;

		if (exam->stage != stage)
			continue;
		add_purpose(fetch, (Purpose){hash ? ASKS_BITCOIN_BLOCK : ASKS_BITCOIN_HASH,
									 exam->height, NULL, exam});
		calls = hash == NULL ? ask_hash(calls, exam->height)
				: exam->wanted == 0
					? rpc_add(calls, "getblockheader", psprintf("[\"%s\"]", hash))
					: rpc_add_for_arrays(calls, "getblock", psprintf("[\"%s\",2]", hash));
	}
	return calls;
}

List *
bitcoin_calls(Fetch *fetch, const Chain *chain)
{
	List *calls;

	if (fetch->exams == NIL)
		make_exams(fetch, chain);
	calls = ask_for_stage(fetch, STAGE_HEADER);
	if (calls == NIL)
		calls = ask_for_stage(fetch, STAGE_LIST);
	if (calls == NIL)
		fetch->end = ((Exam *) llast(fetch->exams))->header;
	return calls;
}

/* A block that is asked for by its hash needs no witness. */
RpcCall *
bitcoin_witness(const Fetch *fetch)
{
	return ((Purpose *) linitial(fetch->purposes))->question == ASKS_BITCOIN_HASH
			   ? linitial(ask_hash(NIL, fetch->anchor->height))
			   : NULL;
}

static Header *
header_with_hash(const RpcCall *call, int64 height)
{
	char *hash = json_hex(call->result);

	return hash ? header_from_parts(&(Inquiry){0}, height, hash, NULL, NULL) : NULL;
}

void
take_bitcoin_witness(Fetch *fetch, const RpcCall *witness)
{
	const Header *header = header_with_hash(witness, fetch->anchor->height);

	if (header == NULL)
		fetch_fail(fetch, FETCH_WRONG, rpc_call_failure(witness));
	else if (!keys_equal(header->hash.key, fetch->anchor->hash.key))
		fetch_fail_on_conflict(fetch, OTHER_BRANCH);
}

void
take_bitcoin_hash(Fetch *fetch, const RpcCall *call, Exam *exam)
{
	exam->header = header_with_hash(call, exam->height);
	exam->stage = STAGE_LIST;
	if (exam->header == NULL)
		fetch_fail(fetch, FETCH_WRONG, rpc_call_failure(call));
}

/* Bitcoin's hex has no 0x. Negative if it is no string. */
static int
byte_count(const Json *hex)
{
	return json_is(hex, JSON_KIND_STRING) ? (int) (hex->token_end - hex->token - 2) / 2
										  : -1;
}

static bool
read_bytes(const Json *hex, uint8 *bytes, int count)
{
	return byte_count(hex) == count && bytes_from_hex(hex->token + 1, count, bytes);
}

/* Hashes are shown with their last byte first. */
static bool
read_reversed(const Json *hex, uint8 *hash)
{
	uint8 shown[SHA256_BYTES];

	if (!read_bytes(hex, shown, SHA256_BYTES))
		return false;
	for (int i = 0; i < SHA256_BYTES; i++)
		hash[i] = shown[SHA256_BYTES - 1 - i];
	return true;
}

/*
 * Older nodes have a list. For a bare multisig it has the address of each valid key, though
 * that key alone may be unable to spend it.
 */
static char *
address_of(const Json *script)
{
	const Json *first = json_first(json_field(script, "addresses"));
	const char *type = json_string(json_field(script, "type"));

	if (type != NULL && strcmp(type, "multisig") == 0)
		return NULL;
	return json_string(first && first->next == NULL ? first
													: json_field(script, "address"));
}

static bool
read_outputs(Contents *contents, const Json *transaction, int place)
{
	const Json *list = json_field(transaction, "vout");
	Output shared = {
		place, 0, json_has_field(json_first(json_field(transaction, "vin")), "coinbase")};

	(void) read_bytes(json_field(transaction, "txid"), shared.transaction_hash,
					  SHA256_BYTES);
	for (const Json *json = json_first(list); json != NULL;
		 json = json->next, shared.index++)
	{
		const Json *script = json_field(json, "scriptPubKey");
		const Json *coins = json_field(json, "value");
		int length = byte_count(json_field(script, "hex"));
		Output *output;

		if (length < 0 || !json_is(coins, JSON_KIND_NUMBER) ||
			json_count(json_field(json, "n")) != shared.index)
			return false;
		output = palloc(sizeof(Output) + length);
		*output = shared;
		output->coins = pnstrdup(coins->token, coins->token_end - coins->token);
		output->address = address_of(script);
		output->length = length;
		if (!read_bytes(json_field(script, "hex"), output->script, length))
			return false;
		contents->outputs = lappend(contents->outputs, output);
	}
	return json_is(list, JSON_KIND_ARRAY);
}

static bool
reproduces_root(const Json *block)
{
	const Json *first = json_first(json_field(block, "tx"));
	uint8(*hashes)[SHA256_BYTES];
	uint8 root[SHA256_BYTES];
	bool matches = read_reversed(json_field(block, "merkleroot"), root);
	int count = 0;

	for (const Json *transaction = first; transaction; transaction = transaction->next)
		count++;
	hashes = palloc((Size) (count + 1) * SHA256_BYTES);
	count = 0;
	for (const Json *transaction = first; transaction; transaction = transaction->next)
		matches &= read_reversed(json_field(transaction, "txid"), hashes[count++]);
	matches =
		matches && merkle_root(hashes, count) && memcmp(hashes[0], root, SHA256_BYTES) == 0;
	pfree(hashes);
	return matches;
}

static void
take_transactions(Fetch *fetch, const Json *json, Exam *exam)
{
	FetchedBlock *block = block_of_header(&fetch->blocks, exam->header);
	int place = 0;

	if (block == NULL || !reproduces_root(json))
	{
		fetch_fail(
			fetch, FETCH_WRONG,
			psprintf("the transactions of block %lld do not reproduce its Merkle root",
					 (long long) exam->height));
		return;
	}
	for (const Json *one = json_first(json_field(json, "tx")); one != NULL; one = one->next)
		if (!read_outputs(&exam->contents, one, place++))
			fetch_fail(fetch, FETCH_WRONG, MALFORMED);
	block->contents = &exam->contents;
	block->has_time = read_unix_time(json_field(json, "time"), &block->time);
	rules_note_match(fetch->rules, exam->height);
}

void
take_bitcoin_block(Fetch *fetch, const RpcCall *call, Exam *exam)
{
	const Json *json = call->result;
	const Exam *below = exam_at(fetch, exam->height - 1);
	Header *header = hex_header(&(Inquiry){0}, json_field(json, "height"),
								json_field(json, "hash"), NULL, json_field(json, "time"));
	char *parent = json_hex(json_field(json, "previousblockhash"));

	exam->stage = STAGE_DONE;
	exam->finding = FOUND_PROVED;
	if (header == NULL || header->height != exam->height ||
		!keys_equal(header->hash.key, exam->header->hash.key))
		fetch_fail(fetch, FETCH_WRONG, header ? MALFORMED : rpc_call_failure(call));
	else if (json_int(json_field(json, "confirmations")) < 0)
		fetch_fail_on_conflict(fetch, OTHER_BRANCH);
	else if (below != NULL &&
			 (parent == NULL ||
			  pg_strcasecmp(parent, hex_digits_of_hash(below->header->hash.text)) != 0))
		fetch_fail(fetch, FETCH_WRONG, "the node gave headers of two branches");
	else if (exam->wanted != 0)
		take_transactions(fetch, json, exam);
	if (header != NULL && exam->header->status != STATUS_CANONICAL)
		exam->header = header;
}
