/*
 * receipts.c
 *	  Whether receipts are those that a header commits to.
 *
 * One rule fits every chain that can be proved, but for a few variants. Each variant is
 * tried where the receipts show its sign, and only the root tells which was right.
 */
#include <string.h>

#include "proof/receipts.h"
#include "proof/trie.h"

#define ADDRESS_BYTES 20

/* Bits. With none of them, all receipts are encoded in the usual way. */
enum
{
	OWN_BLOOMS = 1,		 /* made from the logs, which is slow, and not taken as given */
	BY_STATE_ROOT = 2,	 /* before Byzantium, where the node gives a status too */
	NO_STATE_SYNC = 4,	 /* Polygon's last receipt */
	NO_FREE_RECEIPTS = 8 /* HyperEVM's first ones, which use no gas */
};

static int64_t
type_of(const Json *receipt)
{
	const Json *type = json_field(receipt, "type");

	return type == NULL ? 0 : json_count(type);
}

/* Ethereum's, Arbitrum Nitro's and the OP Stack's deposit. */
static bool
is_known_type(int64_t type)
{
	return (type >= 0 && type <= 4) || (type >= 0x64 && type <= 0x6a && type != 0x67) ||
		   type == 0x7e;
}

static void
add_to_bloom(Bloom *bloom, const Json *value, int length)
{
	uint8_t bytes[KECCAK256_BYTES];

	if (json_bytes(value, bytes, length))
		bloom_add(bloom, bytes, length);
}

static void
encode_own_bloom(Rlp *rlp, const Json *logs)
{
	Bloom bloom = {0};

	for (const Json *log = json_first(logs); log != NULL; log = log->next)
	{
		add_to_bloom(&bloom, json_field(log, "address"), ADDRESS_BYTES);
		for (const Json *topic = json_first(json_field(log, "topics")); topic;
			 topic = topic->next)
			add_to_bloom(&bloom, topic, KECCAK256_BYTES);
	}
	rlp_string(rlp, bloom.bytes, BLOOM_BYTES);
}

static void
encode_logs(Rlp *rlp, const Json *logs)
{
	size_t all = rlp->length;

	for (const Json *log = json_first(logs); log != NULL; log = log->next)
	{
		size_t one = rlp->length;
		size_t topics;

		rlp_json_bytes(rlp, json_field(log, "address"), ADDRESS_BYTES);
		topics = rlp->length;
		for (const Json *topic = json_first(json_field(log, "topics")); topic;
			 topic = topic->next)
			rlp_json_bytes(rlp, topic, KECCAK256_BYTES);
		rlp_close_list(rlp, topics);
		rlp_json_bytes(rlp, json_field(log, "data"), ANY_LENGTH);
		rlp_close_list(rlp, one);
	}
	rlp_close_list(rlp, all);
}

static void
encode_receipt(Rlp *rlp, const Json *receipt, int variants)
{
	const Json *status = json_field(receipt, "status");
	const Json *version = json_field(receipt, "depositReceiptVersion");
	int64_t type = type_of(receipt);
	size_t start;

	if (type != 0)
		rlp_raw(rlp, &(uint8_t){(uint8_t) type}, 1);
	start = rlp->length;
	if (status == NULL || variants & BY_STATE_ROOT)
		rlp_json_bytes(rlp, json_field(receipt, "root"), KECCAK256_BYTES);
	else
		rlp_json_number(rlp, status);
	rlp_json_number(rlp, json_field(receipt, "cumulativeGasUsed"));
	if (variants & OWN_BLOOMS)
		encode_own_bloom(rlp, json_field(receipt, "logs"));
	else
		rlp_json_bytes(rlp, json_field(receipt, "logsBloom"), BLOOM_BYTES);
	encode_logs(rlp, json_field(receipt, "logs"));
	if (version != NULL)
	{
		rlp_json_number(rlp, json_field(receipt, "depositNonce"));
		rlp_json_number(rlp, version);
	}
	rlp_close_list(rlp, start);
}

/* An encoding is shorter than its JSON, but for a bloom that this may lack. */
size_t
receipts_scratch_bytes(const Json *receipts)
{
	return trie_longest_item(receipts) + 2 * sizeof(Bloom);
}

/* What one pass over the receipts shows. */
typedef struct Signs
{
	bool are_listed;
	bool has_unknown_type;
	int variants;
	int free_receipts;
	const Json *first_paid;
} Signs;

static Signs
read_signs(const Commitment *commitment, const Json *receipts)
{
	Signs signs = {true, .variants = OWN_BLOOMS, .first_paid = receipts};
	uint8_t hash[KECCAK256_BYTES] = {0};
	Keccak listed = {0};
	int count = 0;

	for (const Json *receipt = receipts; receipt != NULL; receipt = receipt->next, count++)
	{
		signs.are_listed &=
			json_bytes(json_field(receipt, "transactionHash"), hash, sizeof(hash));
		keccak_add(&listed, hash, sizeof(hash));
		signs.has_unknown_type |= !is_known_type(type_of(receipt));
		if (receipt == signs.first_paid &&
			json_count(json_field(receipt, "cumulativeGasUsed")) == 0)
		{
			signs.first_paid = receipt->next;
			signs.free_receipts++;
			signs.variants |= NO_FREE_RECEIPTS;
		}
	}
	if (json_field(receipts, "status") != NULL && json_field(receipts, "root") != NULL)
		signs.variants |= BY_STATE_ROOT;
	if (memcmp(hash, commitment->state_sync, sizeof(hash)) == 0)
		signs.variants |= NO_STATE_SYNC;
	keccak_finish(&listed, hash);
	signs.are_listed &= count == commitment->transactions &&
						memcmp(hash, commitment->listed, sizeof(hash)) == 0;
	return signs;
}

/* "scratch" has receipts_scratch_bytes(). "covered" is set if they are proved. */
ReceiptsVerdict
receipts_prove(const Commitment *commitment, const Json *receipts, uint8_t *scratch,
			   Covered *covered)
{
	Signs signs = read_signs(commitment, receipts);
	Rlp room = {scratch, receipts_scratch_bytes(receipts)};

	if (!commitment->has_root)
		return RECEIPTS_UNPROVABLE;
	if (!signs.are_listed)
		return RECEIPTS_OF_OTHERS;
	for (int variants = 0; variants <= signs.variants; variants++)
	{
		const Json *first = variants & NO_FREE_RECEIPTS ? signs.first_paid : receipts;
		uint8_t root[KECCAK256_BYTES];

		*covered = (Covered){variants & NO_FREE_RECEIPTS ? signs.free_receipts : 0,
							 commitment->transactions - (variants & NO_STATE_SYNC ? 1 : 0)};
		if ((variants & ~signs.variants) == 0 &&
			trie_root((TrieItems){first, covered->end - covered->first, encode_receipt,
								  variants, room},
					  root) &&
			memcmp(root, commitment->root, sizeof(root)) == 0)
			return RECEIPTS_PROVED;
	}

	/* reth and Erigon keep no state roots, and give a status that was never encoded. */
	if (commitment->has_state_roots && json_field(receipts, "status") != NULL)
		return RECEIPTS_UNPROVABLE;
	return signs.has_unknown_type ? RECEIPTS_UNPROVABLE : RECEIPTS_DISPROVED;
}
