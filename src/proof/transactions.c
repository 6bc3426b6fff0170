/*
 * transactions.c
 *	  Whether transactions and withdrawals are those that a header commits to.
 *
 * It can encode the types of Ethereum, Arbitrum and the OP Stack. Other chains have
 * fields that their RPC does not give.
 */
#include <string.h>

#include "proof/transactions.h"
#include "proof/trie.h"

#define TYPES_OF_ETHEREUM 5
#define MOST_FIELDS 15
#define ADDRESS_BYTES 20
#define WITHDRAWAL_BYTES 128

#define FEE_MARKET \
	"chainId", "nonce", "maxPriorityFeePerGas", "maxFeePerGas", "gas", "to", "value", \
		"input", "accessList"

static const char *const fields_of_type[TYPES_OF_ETHEREUM][MOST_FIELDS] = {
	{"nonce", "gasPrice", "gas", "to", "value", "input", "v", "r", "s"},
	{"chainId", "nonce", "gasPrice", "gas", "to", "value", "input", "accessList", "yParity",
	 "r", "s"},
	{FEE_MARKET, "yParity", "r", "s"},
	{FEE_MARKET, "maxFeePerBlobGas", "blobVersionedHashes", "yParity", "r", "s"},
	{FEE_MARKET, "authorizationList", "yParity", "r", "s"},
};

/* Another chain may mean something else by these numbers. */
static const struct
{
	int64_t type;
	const char *fields[MOST_FIELDS];
} rollup_types[] = {
	{0x64, {"chainId", "requestId", "from", "to", "value"}},
	{0x65, {"chainId", "from", "nonce", "gasPrice", "gas", "to", "value", "input"}},
	{0x66, {"chainId", "requestId", "from", "gasPrice", "gas", "to", "value", "input"}},
	{0x68,
	 {"chainId", "nonce", "from", "gasPrice", "gas", "to", "value", "input", "ticketId",
	  "refundTo", "maxRefund", "submissionFeeRefund"}},
	{0x69,
	 {"chainId", "requestId", "from", "l1BaseFee", "depositValue", "gasPrice", "gas",
	  "retryTo", "retryValue", "beneficiary", "maxSubmissionFee", "refundTo", "retryData"}},
	{0x6a, {"chainId", "input"}},
	{0x7e, {"sourceHash", "from", "to", "mint", "value", "gas", "isSystemTx", "input"}},
};

static const char *const fields_of_withdrawal[] = {"index", "validatorIndex", "address",
												   "amount", NULL};
static const char *const fields_of_authorization[] = {
	"chainId", "address", "nonce", "yParity", "r", "s", NULL};

/* Any other field is a number. */
static const char *const address_fields[] = {
	"to", "from", "address", "retryTo", "refundTo", "beneficiary", NULL};
static const char *const byte_fields[] = {"input",	  "sourceHash", "requestId",
										  "ticketId", "retryData",	NULL};
static const char *const optional_fields[] = {"to", "mint", "retryTo", NULL};

static bool
is_among(const char *name, const char *const *names)
{
	while (*names != NULL && strcmp(*names, name) != 0)
		names++;
	return *names != NULL;
}

static void
encode_hashes(Rlp *rlp, const Json *hashes)
{
	size_t start = rlp->length;

	rlp->has_failed |= !json_is(hashes, JSON_KIND_ARRAY);
	for (const Json *hash = json_first(hashes); hash != NULL; hash = hash->next)
		rlp_json_bytes(rlp, hash, KECCAK256_BYTES);
	rlp_close_list(rlp, start);
}

static void
encode_scalar(Rlp *rlp, const Json *owner, const char *name)
{
	const Json *value = json_field(owner, name);

	if (value == NULL && is_among(name, optional_fields))
		rlp_number(rlp, 0);
	else if (strcmp(name, "isSystemTx") == 0)
		rlp_number(rlp, json_is(value, JSON_KIND_TRUE));
	else if (is_among(name, address_fields))
		rlp_json_bytes(rlp, value, ADDRESS_BYTES);
	else if (is_among(name, byte_fields))
		rlp_json_bytes(rlp, value, ANY_LENGTH);
	else
		rlp_json_number(rlp, value == NULL && strcmp(name, "yParity") == 0
								 ? json_field(owner, "v")
								 : value);
}

static void
encode_objects(Rlp *rlp, const Json *list, bool is_access_list)
{
	size_t all = rlp->length;

	rlp->has_failed |= !json_is(list, JSON_KIND_ARRAY);
	for (const Json *one = json_first(list); one != NULL; one = one->next)
	{
		size_t start = rlp->length;

		if (is_access_list)
		{
			encode_scalar(rlp, one, "address");
			encode_hashes(rlp, json_field(one, "storageKeys"));
		}
		for (const char *const *name = fields_of_authorization; *name && !is_access_list;
			 name++)
			encode_scalar(rlp, one, *name);
		rlp_close_list(rlp, start);
	}
	rlp_close_list(rlp, all);
}

static void
encode_fields(Rlp *rlp, const Json *item, const char *const *names)
{
	size_t start = rlp->length;

	for (const char *const *name = names; *name != NULL; name++)
		if (strcmp(*name, "blobVersionedHashes") == 0)
			encode_hashes(rlp, json_field(item, *name));
		else if (strstr(*name, "List") != NULL)
			encode_objects(rlp, json_field(item, *name), strcmp(*name, "accessList") == 0);
		else
			encode_scalar(rlp, item, *name);
	rlp_close_list(rlp, start);
}

static bool
gives_its_hash(const Rlp *rlp, const Json *transaction)
{
	uint8_t given[KECCAK256_BYTES];
	uint8_t hash[KECCAK256_BYTES];

	keccak256(rlp->bytes, rlp->length, hash);
	return json_bytes(json_field(transaction, "hash"), given, sizeof(given)) &&
		   memcmp(hash, given, sizeof(hash)) == 0;
}

static void
encode_transaction(Rlp *rlp, const Json *transaction, int variants)
{
	int64_t type =
		json_field(transaction, "type") ? json_count(json_field(transaction, "type")) : 0;

	if (type != 0)
		rlp_raw(rlp, &(uint8_t){(uint8_t) type}, 1);
	if (type >= 0 && type < TYPES_OF_ETHEREUM)
	{
		encode_fields(rlp, transaction, fields_of_type[type]);
		return;
	}
	for (size_t i = 0; i < sizeof(rollup_types) / sizeof(rollup_types[0]); i++)
		if (rollup_types[i].type == type)
			encode_fields(rlp, transaction, rollup_types[i].fields);
	rlp->has_failed |= !gives_its_hash(rlp, transaction);
}

static void
encode_withdrawal(Rlp *rlp, const Json *withdrawal, int variants)
{
	encode_fields(rlp, withdrawal, fields_of_withdrawal);
}

/* An encoding is shorter than its JSON. */
size_t
transactions_scratch_bytes(const Json *block)
{
	return trie_longest_item(json_first(json_field(block, "transactions"))) +
		   RLP_MOST_PREFIX;
}

typedef enum Comparison
{
	ROOT_AGREES, /* or the header has none */
	ROOT_DIFFERS,
	ROOT_UNMADE /* an item cannot be encoded */
} Comparison;

static Comparison
compare_root(const Json *list, TrieEncoder encode, Rlp scratch, const Json *given_root)
{
	static const uint8_t none[KECCAK256_BYTES] = {0};
	TrieItems items = {json_first(list), 0, encode, .scratch = scratch};
	uint8_t given[KECCAK256_BYTES];
	uint8_t root[KECCAK256_BYTES];

	for (const Json *one = items.first; one != NULL; one = one->next)
		items.count++;
	if (!json_bytes(given_root, given, sizeof(given)) ||
		memcmp(given, none, sizeof(none)) == 0)
		return ROOT_AGREES;
	if (!trie_root(items, root))
		return ROOT_UNMADE;
	return memcmp(root, given, sizeof(root)) == 0 ? ROOT_AGREES : ROOT_DIFFERS;
}

/* With one that cannot be encoded there is no root, but each other has its own hash. */
static bool
any_contradicts_its_hash(const Json *transactions, Rlp scratch)
{
	for (const Json *one = json_first(transactions); one != NULL; one = one->next)
	{
		Rlp rlp = scratch;

		encode_transaction(&rlp, one, 0);
		if (!rlp.has_failed && !gives_its_hash(&rlp, one))
			return true;
	}
	return false;
}

/* "scratch" has transactions_scratch_bytes(). */
bool
transactions_contradict_root(const Json *block, uint8_t *scratch)
{
	const Json *list = json_field(block, "transactions");
	Rlp rlp = {scratch, transactions_scratch_bytes(block)};
	Comparison found =
		compare_root(list, encode_transaction, rlp, json_field(block, "transactionsRoot"));

	return found == ROOT_DIFFERS ||
		   (found == ROOT_UNMADE && any_contradicts_its_hash(list, rlp));
}

/*
 * The OP Stack keeps another root in that field. Its blocks are known by the deposit that
 * opens each, which only its genesis lacks.
 */
bool
withdrawals_contradict_root(const Json *block)
{
	uint8_t scratch[WITHDRAWAL_BYTES];

	return !json_has_field(json_first(json_field(block, "transactions")), "sourceHash") &&
		   json_count(json_field(block, "number")) != 0 &&
		   compare_root(json_field(block, "withdrawals"), encode_withdrawal,
						(Rlp){scratch, sizeof(scratch)},
						json_field(block, "withdrawalsRoot")) == ROOT_DIFFERS;
}
