/*
 * transactions.c
 *	  Whether transactions and withdrawals are those that a header commits to.
 *
 * Ethereum's own types are known, and those that every block of the OP Stack or Arbitrum
 *has. Other chains have fields that their RPC does not give.
 */
#include <string.h>

#include "proof/transactions.h"
#include "proof/trie.h"

#define TYPES_OF_ETHEREUM 5
#define ARBITRUM_INTERNAL 0x6a
#define OP_DEPOSIT 0x7e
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

static const char *const fields_of_internal[] = {"chainId", "input", NULL};
static const char *const fields_of_deposit[] = {
	"sourceHash", "from", "to", "mint", "value", "gas", "isSystemTx", "input", NULL};
static const char *const fields_of_withdrawal[] = {"index", "validatorIndex", "address",
												   "amount", NULL};
static const char *const fields_of_authorization[] = {
	"chainId", "address", "nonce", "yParity", "r", "s", NULL};

typedef struct Encoder
{
	void (*encode)(Rlp *rlp, const Json *item);
	const Json *first;
	const Json *current;
	int place; /* of the current one */
	Rlp rlp;
} Encoder;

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

	if (value == NULL && (strcmp(name, "to") == 0 || strcmp(name, "mint") == 0))
		rlp_number(rlp, 0);
	else if (strcmp(name, "isSystemTx") == 0)
		rlp_number(rlp, json_is(value, JSON_KIND_TRUE));
	else if (strcmp(name, "to") == 0 || strcmp(name, "address") == 0 ||
			 strcmp(name, "from") == 0)
		rlp_json_bytes(rlp, value, ADDRESS_BYTES);
	else if (strcmp(name, "input") == 0 || strcmp(name, "sourceHash") == 0)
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
encode_transaction(Rlp *rlp, const Json *transaction)
{
	int64_t type =
		json_field(transaction, "type") ? json_count(json_field(transaction, "type")) : 0;

	if (type != 0)
		rlp_raw(rlp, &(uint8_t){(uint8_t) type}, 1);
	if (type >= 0 && type < TYPES_OF_ETHEREUM)
		encode_fields(rlp, transaction, fields_of_type[type]);
	else if (type == OP_DEPOSIT || type == ARBITRUM_INTERNAL)
	{
		/* Another chain may mean something else by that number. */
		encode_fields(rlp, transaction,
					  type == OP_DEPOSIT ? fields_of_deposit : fields_of_internal);
		rlp->has_failed |= !gives_its_hash(rlp, transaction);
	}
	else
		rlp->has_failed = true;
}

static void
encode_withdrawal(Rlp *rlp, const Json *withdrawal)
{
	encode_fields(rlp, withdrawal, fields_of_withdrawal);
}

static const Rlp *
encoding_at(void *list, int place)
{
	Encoder *self = list;

	if (place < self->place)
	{
		self->current = self->first;
		self->place = 0;
	}
	for (; self->place < place; self->place++)
		self->current = self->current->next;
	self->rlp.length = 0;
	self->encode(&self->rlp, self->current);
	return self->rlp.has_failed || self->rlp.length < KECCAK256_BYTES ? NULL : &self->rlp;
}

/* An encoding is shorter than its JSON. */
size_t
transactions_scratch_bytes(const Json *block)
{
	size_t longest = 0;

	for (const Json *one = json_first(json_field(block, "transactions")); one;
		 one = one->next)
		if ((size_t) (one->token_end - one->token) > longest)
			longest = one->token_end - one->token;
	return longest + RLP_MOST_PREFIX;
}

static bool
contradicts(Encoder encoder, const Json *given_root)
{
	static const uint8_t none[KECCAK256_BYTES] = {0};
	uint8_t given[KECCAK256_BYTES];
	uint8_t root[KECCAK256_BYTES];
	int count = 0;

	encoder.current = encoder.first;
	for (const Json *one = encoder.first; one != NULL; one = one->next)
		count++;
	return json_bytes(given_root, given, sizeof(given)) &&
		   memcmp(given, none, sizeof(none)) != 0 &&
		   trie_root(encoding_at, &encoder, count, root) &&
		   memcmp(root, given, sizeof(root)) != 0;
}

/* These are false too if that cannot be told. "scratch" has transactions_scratch_bytes().
 */
bool
transactions_contradict_root(const Json *block, uint8_t *scratch)
{
	return contradicts((Encoder){encode_transaction,
								 json_first(json_field(block, "transactions")),
								 .rlp = {scratch, transactions_scratch_bytes(block)}},
					   json_field(block, "transactionsRoot"));
}

/* The OP Stack has none, and keeps another root in that field. Its genesis has no deposit.
 */
bool
withdrawals_contradict_root(const Json *block)
{
	uint8_t scratch[WITHDRAWAL_BYTES];

	return !json_has_field(json_first(json_field(block, "transactions")), "sourceHash") &&
		   json_count(json_field(block, "number")) != 0 &&
		   contradicts((Encoder){encode_withdrawal,
								 json_first(json_field(block, "withdrawals")),
								 .rlp = {scratch, sizeof(scratch)}},
					   json_field(block, "withdrawalsRoot"));
}
