/*
 * readings.c
 *	  Read contracts' state with eth_call.
 *
 * A call that the EVM ends is an answer. Any other error is the node's, and must never
 * pass for one. Nodes have no code in common for either, so the EVM's are known by their
 * words.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/formatting.h"

#include "fetch/readings.h"

#define READINGS_IN_A_ROUND 200

/* A contract can make its answer as long as its gas allows. Erigon gives 100,000 bytes. */
#define MOST_BYTES_DECODED 65536
#define MOST_BYTES_KEPT 131072
#define MOST_BYTES_IN_A_ROUND (12 * MEGABYTE)

/* An error is read only so far, since what follows is the contract's own reason. */
#define MOST_LETTERS_READ 160

/* geth's code for a revert that has data. */
#define RPC_REVERTED 3

/*
 * As geth, reth, Erigon, Nethermind, Besu and Anvil say it, in lower case. Each must begin
 * a word: reth calls a failure of its own "Revm error".
 */
static const char *const words_of_the_evm[] = {"execution reverted",
											   "transaction reverted",
											   "vm execution error revert",
											   "evm error",
											   "vm exception",
											   "out of gas",
											   "outofgas",
											   "memory limit exceeded during",
											   "gas uint64 overflow",
											   "invalid opcode",
											   "invalid jump",
											   "bad instruction",
											   "badinstruction",
											   "bad jump",
											   "badjump",
											   "stack underflow",
											   "stackunderflow",
											   "stack limit reached",
											   "vm execution error stackoverflow",
											   "return data out of bounds",
											   "write protection",
											   "max call depth",
											   "exceeding --rpc.returndata.limit"};

/* Anvil's, when it cannot read the state of the chain that it has forked. */
#define FATAL_WORDS "evm error fatal"

static char *
reading_params(const Reading *reading, const FetchedBlock *block)
{
	StringInfoData params;

	initStringInfo(&params);
	appendStringInfoString(&params, "[{\"to\":");
	append_hex_string(&params, reading->contract, ABI_ADDRESS_BYTES);
	appendStringInfoString(&params, ",\"data\":");
	append_hex_string(&params, (uint8 *) VARDATA(reading->question),
					  VARSIZE(reading->question) - VARHDRSZ);
	if (reading->at_head)
		return psprintf("%s},\"latest\"]", params.data);
	appendStringInfoString(&params, "},{\"blockHash\":");
	append_hex_string(&params, block->hash, ABI_WORD);
	appendStringInfoString(&params, "}]");
	return params.data;
}

List *
ask_lacking_readings(Fetch *fetch)
{
	int most = READINGS_IN_A_ROUND >> fetch->halvings;
	List *calls = NIL;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, fetch->blocks)
		foreach (inner, ((FetchedBlock *) lfirst(outer))->readings)
		{
			FetchedBlock *block = lfirst(outer);
			Reading *reading = lfirst(inner);

			if (reading->answer != NULL)
				continue;
			add_purpose(fetch, (Purpose){ASKS_READING, block->height, .reading = reading});
			calls = rpc_add(calls, "eth_call", reading_params(reading, block));
			if (list_length(calls) >= most)
				return calls;
		}
	return calls;
}

/* After a round whose replies were too large. False if that cannot help. */
bool
ask_fewer_readings(Fetch *fetch)
{
	if (((Purpose *) linitial(fetch->purposes))->question != ASKS_READING ||
		list_length(fetch->purposes) == 1)
		return false;
	while (READINGS_IN_A_ROUND >> fetch->halvings > list_length(fetch->purposes) / 2)
		fetch->halvings++;
	return true;
}

/* In a round's replies. 0, for as many as we can take, once it is down to one reading. */
size_t
room_for_readings(const Fetch *fetch)
{
	return list_length(fetch->purposes) > 1 ? MOST_BYTES_IN_A_ROUND : 0;
}

static char *
lower_words(const Json *string)
{
	return json_is(string, JSON_KIND_STRING)
			   ? asc_tolower(string->token + 1,
							 Min(string->token_end - string->token - 2, MOST_LETTERS_READ))
			   : "";
}

static bool
has_phrase(const char *message, const char *phrase)
{
	const char *at = strstr(message, phrase);

	return at != NULL && (at == message || at[-1] < 'a' || at[-1] > 'z');
}

static bool
was_ended_by_the_evm(const RpcCall *call)
{
	const Json *error = json_field(call->answer, "error");

	/* Nethermind has them in its data. */
	char *message = psprintf("%s %s", lower_words(json_field(error, "message")),
							 lower_words(json_field(error, "data")));

	if (call->error_code == RPC_REVERTED)
		return true;
	for (int i = 0; i < lengthof(words_of_the_evm); i++)
		if (has_phrase(message, words_of_the_evm[i]))
			return strncmp(message, FATAL_WORDS, strlen(FATAL_WORDS)) != 0;
	return false;
}

/* NULL unless it is hex. */
static bytea *
bytes_of(const Json *hex)
{
	int length = json_byte_count(hex);
	bytea *bytes = length >= 0 ? palloc(VARHDRSZ + length) : NULL;

	if (bytes == NULL || !json_bytes(hex, (uint8 *) VARDATA(bytes), length))
		return NULL;
	SET_VARSIZE(bytes, VARHDRSZ + Min(length, MOST_BYTES_KEPT));
	return repalloc(bytes, VARSIZE(bytes));
}

void
take_reading(Fetch *fetch, const RpcCall *call, const Purpose *purpose)
{
	Reading *reading = purpose->reading;

	/* Where calls go one by one, the first that fails ends its round. */
	if (!call->answered)
		return;

	/* Anyone can name a precompile as a token, and each fails in words of its own. */
	reading->has_failed =
		call->failed && (was_ended_by_the_evm(call) || is_precompile(reading->contract));
	reading->answer =
		bytes_of(reading->has_failed ? json_field(json_field(call->answer, "error"), "data")
									 : call->result);
	if (reading->has_failed && reading->answer == NULL)
		reading->answer = (bytea *) cstring_to_text("");
	if (reading->answer != NULL)
	{
		reading->has_failed |= VARSIZE(reading->answer) - VARHDRSZ > MOST_BYTES_DECODED;
		return;
	}
	fetch->lacks_state |= fetch->failure == FETCH_SOUND && !reading->at_head;
	fetch_fail(fetch, FETCH_UNABLE,
			   psprintf("it cannot read a contract at block %lld: %s",
						(long long) purpose->height, rpc_call_failure(call)));
}
