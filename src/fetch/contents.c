/*
 * contents.c
 *	  What a block has besides its logs.
 */
#include "postgres.h"

#include "base/hash_key.h"
#include "fetch/block.h"

#define WEI_IN_A_GWEI 1000000000

/* Types of transaction. */
#define LAST_OF_ETHEREUM 4
#define ARBITRUM_DEPOSIT 0x64
#define ARBITRUM_RETRYABLE 0x69
#define OP_DEPOSIT 0x7e

#define LAST_PRECOMPILE 0x11
#define P256_PRECOMPILE 0x100

/* It is not there unless it is 0x and up to 64 hex digits. */
Word
word_from_json(const Json *number)
{
	int length = json_is(number, JSON_KIND_STRING)
					 ? (int) (number->token_end - number->token) - (int) strlen("\"0x\"")
					 : 0;
	char digits[2 * ABI_WORD];
	Word word = {0};

	if (length <= 0 || length > (int) sizeof(digits) ||
		pg_strncasecmp(number->token, "\"0x", 3) != 0)
		return word;
	memset(digits, '0', sizeof(digits));
	memcpy(digits + sizeof(digits) - length, number->token + 3, length);
	word.is_there = bytes_from_hex(digits, ABI_WORD, word.bytes);
	return word;
}

Word
address_from_json(const Json *address)
{
	Word word = {0};

	word.is_there = json_bytes(address, word.bytes, ABI_ADDRESS_BYTES);
	return word;
}

bool
word_is_zero(Word word)
{
	return memcmp(word.bytes, (Word){0}.bytes, ABI_WORD) == 0;
}

bool
is_precompile(const uint8 *address)
{
	static const uint8 zeros[ABI_ADDRESS_BYTES - 2] = {0};
	int number = address[sizeof(zeros)] << BITS_PER_BYTE | address[sizeof(zeros) + 1];

	return memcmp(address, zeros, sizeof(zeros)) == 0 &&
		   ((number > 0 && number <= LAST_PRECOMPILE) || number == P256_PRECOMPILE);
}

/* What a rollup gives the sender of a deposit, whether or not that then fails. */
static const Json *
minted_by(const Json *transaction, int64 type)
{
	if (type == ARBITRUM_DEPOSIT && json_field(transaction, "requestId") != NULL)
		return json_field(transaction, "value");
	if (type == ARBITRUM_RETRYABLE)
		return json_field(transaction, "depositValue");
	return type == OP_DEPOSIT ? json_field(transaction, "mint") : NULL;
}

/* A chain's own type may have no value or input, as Tempo's list of calls has not. */
static bool
read_transaction(Transaction *transaction, const Json *json)
{
	const Json *input = json_field(json, "input");
	const Json *value = json_field(json, "value");
	int64 type = json_field(json, "type") ? json_count(json_field(json, "type")) : 0;

	*transaction = (Transaction){.type = type,
								 address_from_json(json_field(json, "from")),
								 address_from_json(json_field(json, "to")),
								 word_from_json(value),
								 word_from_json(json_field(json, "nonce")),
								 word_from_json(json_field(json, "gasPrice")),
								 word_from_json(minted_by(json, type)),
								 .input_length = Max(json_byte_count(input), 0)};
	if (input != NULL)
		transaction->input = palloc(transaction->input_length);
	return json_bytes(json_field(json, "hash"), transaction->hash, ABI_WORD) &&
		   (input == NULL ||
			json_bytes(input, transaction->input, transaction->input_length)) &&
		   transaction->from.is_there && transaction->value.is_there == (value != NULL) &&
		   transaction->to.is_there == (json_field(json, "to") != NULL) &&
		   (type > LAST_OF_ETHEREUM || (input != NULL && value != NULL));
}

static Word
wei_of(Word gwei)
{
	uint64 carry = 0;

	for (int i = ABI_WORD - 1; i >= 0; i--)
	{
		carry += (uint64) gwei.bytes[i] * WEI_IN_A_GWEI;
		gwei.bytes[i] = (uint8) carry;
		carry >>= BITS_PER_BYTE;
	}
	return gwei;
}

static bool
read_withdrawals(Contents *contents, const Json *withdrawals)
{
	for (const Json *json = json_first(withdrawals); json != NULL; json = json->next)
	{
		Move *move = palloc(sizeof(Move));

		*move = (Move){MOVE_WITHDRAWAL, -1,
					   .to = address_from_json(json_field(json, "address")),
					   wei_of(word_from_json(json_field(json, "amount"))), NO_PATH};
		if (!move->to.is_there || !move->value.is_there)
			return false;
		if (!word_is_zero(move->value))
			contents->withdrawals = lappend(contents->withdrawals, move);
	}
	return true;
}

/* Its header, and its transactions if they are among the parts. False if malformed. */
bool
contents_take_block(Contents *contents, const Json *block, int parts)
{
	const Json *list = json_field(block, "transactions");
	int place = 0;

	contents->parent.is_there =
		json_bytes(json_field(block, "parentHash"), contents->parent.bytes, ABI_WORD);
	contents->miner = address_from_json(json_field(block, "miner"));
	contents->gas_used = word_from_json(json_field(block, "gasUsed"));
	contents->gas_limit = word_from_json(json_field(block, "gasLimit"));
	contents->base_fee = word_from_json(json_field(block, "baseFeePerGas"));
	contents->is_merged = json_count(json_field(block, "difficulty")) == 0;
	contents->transaction_count = json_is(list, JSON_KIND_ARRAY) ? 0 : -1;
	for (const Json *json = json_first(list); json != NULL; json = json->next)
		contents->transaction_count++;
	contents->parts |= PART_HEADER;
	if (!(parts & PART_TRANSACTIONS))
		return true;
	if (contents->transaction_count < 0)
		return false;

	contents->transactions = palloc(contents->transaction_count * sizeof(Transaction));
	for (const Json *json = list->first; json != NULL; json = json->next)
		if (!read_transaction(&contents->transactions[place++], json))
			return false;
	contents->parts |= PART_TRANSACTIONS | PART_WITHDRAWALS |
					   (place == 0 ? PART_RECEIPTS | PART_TRACES : 0);
	return read_withdrawals(contents, json_field(block, "withdrawals"));
}

/* A root covers the running total of gas and each log's place, but not their fields. */
void
contents_take_receipts(Contents *contents, const Json *receipts, List *proved_logs,
					   bool is_proved)
{
	int64 gas_before = 0;
	Receipt *receipt;
	int count = 0;

	for (const Json *json = receipts; json != NULL; json = json->next)
		count++;
	contents->receipts = receipt = palloc(count * sizeof(Receipt));
	for (const Json *json = receipts; json != NULL; json = json->next, receipt++)
	{
		int64 gas = json_count(json_field(json, "cumulativeGasUsed"));

		*receipt = (Receipt){
			.status = (int) Min(json_count(json_field(json, "status")), 1),
			is_proved && gas >= gas_before ? gas - gas_before
										   : json_count(json_field(json, "gasUsed")),
			json_count(json_field(json_first(json_field(json, "logs")), "logIndex")),
			word_from_json(json_field(json, "effectiveGasPrice")),
			address_from_json(json_field(json, "contractAddress"))};
		(void) json_bytes(json_field(json, "transactionHash"), receipt->hash, ABI_WORD);
		gas_before = Max(gas_before, gas);
	}
	for (int i = list_length(proved_logs) - 1; i >= 0; i--)
	{
		const Log *log = list_nth(proved_logs, i);

		Assert(log->transaction_index < count);
		contents->receipts[log->transaction_index].first_log = log->index;
	}
	contents->receipt_count = count;
	contents->parts |= PART_RECEIPTS;
}

/* Among items that begin with a hash. It is at its place, unless a chain counts oddly. */
static const void *
find_by_hash(const void *items, size_t size, int count, int64 place, const uint8 *hash)
{
	for (int i = 0; i < count; i++)
	{
		const char *item = (const char *) items + (place + i) % count * size;

		if (memcmp(item, hash, ABI_WORD) == 0)
			return item;
	}
	return NULL;
}

/* NULL if it has none. */
const Receipt *
contents_receipt(const Contents *contents, int64 place, const uint8 *hash)
{
	return find_by_hash(contents->receipts, sizeof(Receipt), contents->receipt_count,
						Max(place, 0), hash);
}

const Transaction *
contents_transaction(const Contents *contents, int64 place, const uint8 *hash)
{
	return find_by_hash(contents->transactions, sizeof(Transaction),
						contents->transactions ? contents->transaction_count : 0,
						Max(place, 0), hash);
}

static void
digest_moves(List *moves, Keccak *keccak)
{
	ListCell *cell;

	foreach (cell, moves)
	{
		const Move *move = lfirst(cell);

		keccak_add(keccak, &move->transaction, sizeof(move->transaction));
		keccak_add(keccak, &move->from, sizeof(Word));
		keccak_add(keccak, &move->to, sizeof(Word));
		keccak_add(keccak, &move->value, sizeof(Word));
	}
}

/* Only those of its transactions: some nodes list more. */
static void
digest_receipt(const Receipt *receipt, Keccak *keccak)
{
	if (receipt == NULL)
		return;
	keccak_add(keccak, &receipt->status, sizeof(receipt->status));
	keccak_add(keccak, &receipt->gas_used, sizeof(receipt->gas_used));
	keccak_add(keccak, &receipt->gas_price, sizeof(Word));
	keccak_add(keccak, &receipt->contract, sizeof(Word));
}

/* Of what all nodes must agree on. */
void
contents_digest(const Contents *contents, Keccak *keccak)
{
	ListCell *cell;

	keccak_add(keccak, &contents->parent, sizeof(Word));
	keccak_add(keccak, &contents->miner, sizeof(Word));
	keccak_add(keccak, &contents->gas_used, sizeof(Word));
	keccak_add(keccak, &contents->gas_limit, sizeof(Word));
	keccak_add(keccak, &contents->base_fee, sizeof(Word));
	keccak_add(keccak, &contents->transaction_count, sizeof(contents->transaction_count));
	for (int i = 0; contents->transactions && i < contents->transaction_count; i++)
	{
		const Transaction *transaction = &contents->transactions[i];

		keccak_add(keccak, transaction->hash, ABI_WORD);
		keccak_add(keccak, &transaction->from, sizeof(Word));
		keccak_add(keccak, &transaction->to, sizeof(Word));
		keccak_add(keccak, &transaction->value, sizeof(Word));
		keccak_add(keccak, &transaction->nonce, sizeof(Word));
		keccak_add(keccak, &transaction->type, sizeof(transaction->type));
		keccak_add(keccak, transaction->mint.bytes, ABI_WORD);
		if (transaction->input != NULL)
			keccak_add(keccak, transaction->input, transaction->input_length);
		if (contents->needs_receipts)
			digest_receipt(contents_receipt(contents, i, transaction->hash), keccak);
	}
	digest_moves(contents->moves, keccak);
	digest_moves(contents->withdrawals, keccak);
	foreach (cell, contents->outputs)
	{
		const Output *output = lfirst(cell);

		keccak_add(keccak, output->coins, strlen(output->coins) + 1);
		keccak_add(keccak, output->script, output->length);
		if (output->address != NULL)
			keccak_add(keccak, output->address, strlen(output->address));
	}
}
