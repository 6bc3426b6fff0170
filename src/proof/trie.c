/*
 * trie.c
 *	  The root of the Merkle Patricia trie that Ethereum makes of a list.
 *
 * An item's key is the RLP of its place. No key is a prefix of another, so no branch has a
 * value; and no node is under 32 bytes, so each is referred to by its hash. The nodes are
 * hashed as they are made, in the order of their keys, and none is kept.
 */
#include "proof/trie.h"

#define KEY_BYTES (1 + sizeof(int))
#define CHILDREN 16
#define NODE_BYTES ((CHILDREN + 1) * (KECCAK256_BYTES + 1) + RLP_MOST_PREFIX)
#define ONE_BYTE_PLACES 128

/* In the first nibble of a path. */
#define IS_ODD 1
#define IS_LEAF 2

typedef struct Trie
{
	TrieItem item;
	void *list;
	int count;
} Trie;

typedef struct Key
{
	uint8_t bytes[KEY_BYTES];
	int nibbles;
} Key;

static bool hash_node(const Trie *trie, int first, int end, int depth, uint8_t *hash);

/* The key of place 0 sorts after those of the places up to 127. */
static int
place_of(const Trie *trie, int rank)
{
	int low_places = trie->count < ONE_BYTE_PLACES ? trie->count : ONE_BYTE_PLACES;

	return rank < low_places ? (rank + 1) % low_places : rank;
}

static Key
key_of(const Trie *trie, int rank)
{
	Key key = {0};
	Rlp rlp = {key.bytes, sizeof(key.bytes)};

	rlp_number(&rlp, place_of(trie, rank));
	key.nibbles = 2 * (int) rlp.length;
	return key;
}

static int
nibble(Key key, int at)
{
	return key.bytes[at / 2] >> (at % 2 == 0 ? 4 : 0) & 0xf;
}

static void
add_path(Rlp *rlp, Key key, int from, int to, int flags)
{
	uint8_t path[KEY_BYTES + 1] = {(uint8_t) (flags << 4)};
	size_t length = 1;

	if ((to - from) % 2 == 1)
		path[0] |= IS_ODD << 4 | nibble(key, from++);
	for (; from < to; from += 2)
		path[length++] = (uint8_t) (nibble(key, from) << 4 | nibble(key, from + 1));
	rlp_string(rlp, path, length);
}

static bool
hash_leaf(const Trie *trie, int rank, int depth, uint8_t *hash)
{
	const Rlp *value = trie->item(trie->list, place_of(trie, rank));
	Key key = key_of(trie, rank);
	uint8_t bytes[KEY_BYTES + 2 + RLP_MOST_PREFIX];
	uint8_t prefix[RLP_MOST_PREFIX];
	Rlp start = {bytes, sizeof(bytes)};
	Keccak keccak = {0};

	if (value == NULL)
		return false;
	add_path(&start, key, depth, key.nibbles, IS_LEAF);
	rlp_raw(&start, prefix, rlp_prefix(prefix, RLP_STRING, value->length));
	keccak_add(&keccak, prefix, rlp_prefix(prefix, RLP_LIST, start.length + value->length));
	keccak_add(&keccak, start.bytes, start.length);
	keccak_add(&keccak, value->bytes, value->length);
	keccak_finish(&keccak, hash);
	return true;
}

/* NOLINTBEGIN(misc-no-recursion): a key's length bounds it */

static void
add_child(const Trie *trie, Rlp *node, int first, int end, int depth)
{
	uint8_t hash[KECCAK256_BYTES] = {0};

	if (first < end && !node->has_failed)
		node->has_failed = !hash_node(trie, first, end, depth, hash);
	rlp_string(node, hash, first < end ? sizeof(hash) : 0);
}

static void
add_children(const Trie *trie, Rlp *node, int first, int end, int depth)
{
	for (int child = 0; child <= CHILDREN; child++)
	{
		int next = first;

		while (next < end && nibble(key_of(trie, next), depth) == child)
			next++;
		add_child(trie, node, first, next, depth + 1);
		first = next;
	}
}

/* Of the items with these ranks, whose keys are the same up to "depth". */
static bool
hash_node(const Trie *trie, int first, int end, int depth, uint8_t *hash)
{
	uint8_t bytes[NODE_BYTES];
	Rlp node = {bytes, sizeof(bytes)};
	Key lowest = key_of(trie, first);
	Key highest = key_of(trie, end - 1);
	int shared = depth;

	if (end - first == 1)
		return hash_leaf(trie, first, depth, hash);
	while (nibble(lowest, shared) == nibble(highest, shared))
		shared++;
	if (shared == depth)
		add_children(trie, &node, first, end, depth);
	else
	{
		add_path(&node, lowest, depth, shared, 0);
		add_child(trie, &node, first, end, shared);
	}
	rlp_close_list(&node, 0);
	keccak256(node.bytes, node.length, hash);
	return !node.has_failed;
}

/* NOLINTEND(misc-no-recursion) */

/* False if an item has no encoding. */
bool
trie_root(TrieItem item, void *list, int count, uint8_t root[KECCAK256_BYTES])
{
	if (count > 0)
		return hash_node(&(Trie){item, list, count}, 0, count, 0, root);
	keccak256(&(uint8_t){RLP_STRING}, 1, root);
	return true;
}
