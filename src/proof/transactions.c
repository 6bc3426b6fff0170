/*
 * transactions.c
 *	  Whether transactions are those that a header commits to.
 *
 * Only Ethereum's own types are known. Other chains have fields that their RPC does not
 *give.
 */
#include <string.h>

#include "proof/transactions.h"
#include "proof/trie.h"

#define KNOWN_TYPES 5
#define MOST_FIELDS 15
#define ADDRESS_BYTES 20

#define FEE_MARKET \
	"chainId", "nonce", "maxPriorityFeePerGas", "maxFeePerGas", "gas", "to", "value", \
		"input", "accessList"

static const char *const fields_of_type[KNOWN_TYPES][MOST_FIELDS] = {
	{"nonce", "gasPrice", "gas", "to", "value", "input", "v", "r", "s"},
	{"chainId", "nonce", "gasPrice", "gas", "to", "value", "input", "accessList", "yParity",
	 "r", "s"},
	{FEE_MARKET, "yParity", "r", "s"},
	{FEE_MARKET, "maxFeePerBlobGas", "blobVersionedHashes", "yParity", "r", "s"},
	{FEE_MARKET, "authorizationList", "yParity", "r", "s"},
};

static const char *const fields_of_authorization[] = {
	"chainId", "address", "nonce", "yParity", "r", "s", NULL};

typedef struct Encoder
{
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

	if (strcmp(name, "to") == 0 && value == NULL)
		rlp_number(rlp, 0);
	else if (strcmp(name, "to") == 0 || strcmp(name, "address") == 0)
		rlp_json_bytes(rlp, value, ADDRESS_BYTES);
	else if (strcmp(name, "input") == 0)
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
encode_transaction(Rlp *rlp, const Json *transaction, int64_t type)
{
	size_t start;

	if (type != 0)
		rlp_raw(rlp, &(uint8_t){(uint8_t) type}, 1);
	start = rlp->length;
	for (const char *const *name = fields_of_type[type]; *name != NULL; name++)
		if (strcmp(*name, "blobVersionedHashes") == 0)
			encode_hashes(rlp, json_field(transaction, *name));
		else if (strstr(*name, "List") != NULL)
			encode_objects(rlp, json_field(transaction, *name),
						   strcmp(*name, "accessList") == 0);
		else
			encode_scalar(rlp, transaction, *name);
	rlp_close_list(rlp, start);
}

static const Rlp *
encoding_at(void *list, int place)
{
	Encoder *self = list;
	int64_t type;

	if (place < self->place)
	{
		self->current = self->first;
		self->place = 0;
	}
	for (; self->place < place; self->place++)
		self->current = self->current->next;
	type = json_field(self->current, "type") ? json_count(json_field(self->current, "type"))
											 : 0;
	if (type < 0 || type >= KNOWN_TYPES)
		return NULL;
	self->rlp.length = 0;
	encode_transaction(&self->rlp, self->current, type);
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

/* False too if that cannot be told. "scratch" has transactions_scratch_bytes(). */
bool
transactions_contradict_root(const Json *block, uint8_t *scratch)
{
	const Json *first = json_first(json_field(block, "transactions"));
	Encoder encoder = {first, first, 0, {scratch, transactions_scratch_bytes(block)}};
	uint8_t given[KECCAK256_BYTES];
	uint8_t root[KECCAK256_BYTES];
	int count = 0;

	for (const Json *one = first; one != NULL; one = one->next)
		count++;
	return json_bytes(json_field(block, "transactionsRoot"), given, sizeof(given)) &&
		   trie_root(encoding_at, &encoder, count, root) &&
		   memcmp(root, given, sizeof(root)) != 0;
}
