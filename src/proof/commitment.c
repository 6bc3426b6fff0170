/*
 * commitment.c
 *	  What an EVM header says of its block's receipts.
 */
#include <string.h>

#include <nettle/macros.h>

#include "proof/commitment.h"
#include "proof/rlp.h"

#define A_NUMBER (-2)
#define FIELDS_OF_EVERY_HEADER 15

/* Some chains list their validators in extraData. */
#define HEADER_BYTES 65536

#define STATE_SYNC_PREFIX "matic-bor-receipt-"
#define LEAST_GAS 21000

/* Ethereum's receipts got a status here. The year and difficulty rule out other chains. */
#define BYZANTIUM 4370000
#define END_OF_2017 1514764800
#define LEAST_DIFFICULTY ((int64_t) 1 << 33)

static const struct
{
	const char *name;
	int length;
} fields[] = {
	{"parentHash", 32},
	{"sha3Uncles", 32},
	{"miner", 20},
	{"stateRoot", 32},
	{"transactionsRoot", 32},
	{"receiptsRoot", 32},
	{"logsBloom", BLOOM_BYTES},
	{"difficulty", A_NUMBER},
	{"number", A_NUMBER},
	{"gasLimit", A_NUMBER},
	{"gasUsed", A_NUMBER},
	{"timestamp", A_NUMBER},
	{"extraData", ANY_LENGTH},
	{"mixHash", 32},
	{"nonce", 8},
	{"baseFeePerGas", A_NUMBER},
	{"withdrawalsRoot", 32},
	{"blobGasUsed", A_NUMBER},
	{"excessBlobGas", A_NUMBER},
	{"parentBeaconBlockRoot", 32},
	{"requestsHash", 32},
	{"blockAccessListHash", 32},
	{"slotNumber", A_NUMBER},
};

static bool
reproduces_hash(const Json *header, const uint8_t *given)
{
	uint8_t bytes[HEADER_BYTES];
	uint8_t hash[KECCAK256_BYTES];
	Rlp rlp = {bytes, sizeof(bytes)};

	for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++)
	{
		const Json *value = json_field(header, fields[i].name);

		if (value == NULL && i >= FIELDS_OF_EVERY_HEADER)
			continue;
		if (fields[i].length == A_NUMBER)
			rlp_json_number(&rlp, value);
		else
			rlp_json_bytes(&rlp, value, fields[i].length);
	}
	rlp_close_list(&rlp, 0);
	if (rlp.has_failed)
		return false;
	keccak256(rlp.bytes, rlp.length, hash);
	return memcmp(hash, given, sizeof(hash)) == 0;
}

/* A header lists the hashes of its transactions, or the transactions themselves. */
bool
transaction_hash(const Json *transaction, uint8_t hash[KECCAK256_BYTES])
{
	return json_bytes(json_is(transaction, JSON_KIND_OBJECT)
						  ? json_field(transaction, "hash")
						  : transaction,
					  hash, KECCAK256_BYTES);
}

static void
find_state_sync_hash(Commitment *commitment, const Json *header)
{
	uint64_t height = json_count(json_field(header, "number"));
	uint8_t number[sizeof(height)];
	Keccak keccak = {0};

	WRITE_UINT64(number, height);
	keccak_add(&keccak, STATE_SYNC_PREFIX, strlen(STATE_SYNC_PREFIX));
	keccak_add(&keccak, number, sizeof(number));
	keccak_add(&keccak, commitment->hash, sizeof(commitment->hash));
	keccak_finish(&keccak, commitment->state_sync);
}

/* A transaction that uses no gas, as HyperEVM's own do, may be outside the root. */
static void
read_transactions(Commitment *commitment, const Json *header)
{
	const Json *list = json_field(header, "transactions");
	int64_t gas = json_count(json_field(header, "gasUsed"));
	uint8_t hash[KECCAK256_BYTES] = {0};
	Keccak keccak = {0};
	bool is_sound = json_is(list, JSON_KIND_ARRAY);

	for (const Json *one = json_first(list); one != NULL && is_sound; one = one->next)
	{
		is_sound = transaction_hash(one, hash);
		keccak_add(&keccak, hash, sizeof(hash));
		commitment->transactions++;
	}
	keccak_finish(&keccak, commitment->listed);
	commitment->may_have_outsiders =
		memcmp(hash, commitment->state_sync, sizeof(hash)) == 0 ||
		gas / LEAST_GAS < commitment->transactions;
	if (!is_sound)
		commitment->transactions = NO_TRANSACTION_LIST;

	/* The hash does not cover the list, and a node that has pruned a block may empty it. */
	if (commitment->transactions == 0 && commitment->hash_matches && gas > 0)
		commitment->transactions = LOST_TRANSACTION_LIST;
}

/* Whatever is absent or malformed says nothing. */
void
commitment_read(Commitment *commitment, const Json *header)
{
	static const Commitment none = {0};

	*commitment = none;
	commitment->hash_matches =
		json_bytes(json_field(header, "hash"), commitment->hash, KECCAK256_BYTES) &&
		json_bytes(json_field(header, "parentHash"), commitment->parent, KECCAK256_BYTES) &&
		reproduces_hash(header, commitment->hash);
	commitment->has_root =
		json_bytes(json_field(header, "receiptsRoot"), commitment->root, KECCAK256_BYTES) &&
		memcmp(commitment->root, none.root, KECCAK256_BYTES) != 0;
	if (!json_bytes(json_field(header, "logsBloom"), commitment->bloom.bytes, BLOOM_BYTES))
		commitment->bloom = none.bloom;
	commitment->has_state_roots =
		json_count(json_field(header, "number")) < BYZANTIUM &&
		json_count(json_field(header, "timestamp")) < END_OF_2017 &&
		json_count(json_field(header, "difficulty")) > LEAST_DIFFICULTY;
	find_state_sync_hash(commitment, header);
	read_transactions(commitment, header);
}
