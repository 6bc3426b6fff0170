/*
 * trie.c
 *	  The root of the Merkle Patricia trie that Ethereum makes of a list.
 *
 * An item's key is the RLP of its place. No key is a prefix of another, so no branch has a
 * value. Only a leaf can be under 32 bytes, and so be held in its parent in place of its
 * hash. Nodes are hashed as they are made, in the order of their keys, and none is kept.
 */
#include <string.h>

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
	TrieItems items;
	const Json *current;
	int place; /* of the current item */
} Trie;

typedef struct Key
{
	uint8_t bytes[KEY_BYTES];
	int nibbles;
} Key;

static void add_node(Trie *trie, Rlp *parent, int first, int end, int depth);

/* The key of place 0 sorts after those of the places up to 127. */
static int
place_of(const Trie *trie, int rank)
{
	int low_places =
		trie->items.count < ONE_BYTE_PLACES ? trie->items.count : ONE_BYTE_PLACES;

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

/* The order of the keys goes back in the list only once, for place 0. */
static const Rlp *
encoding_at(Trie *trie, int place)
{
	Rlp *rlp = &trie->items.scratch;

	if (place < trie->place)
		*trie = (Trie){trie->items, trie->items.first};
	for (; trie->place < place; trie->place++)
		trie->current = trie->current->next;
	rlp->length = 0;
	trie->items.encode(rlp, trie->current, trie->items.variants);
	return rlp;
}

/* A node is its start and its rest. The root is hashed however short it is. */
static void
add_reference(Rlp *parent, const Rlp *start, const Rlp *rest, bool is_root)
{
	uint8_t prefix[RLP_MOST_PREFIX];
	size_t length = rlp_prefix(prefix, RLP_LIST, start->length + rest->length);
	uint8_t hash[KECCAK256_BYTES];
	Keccak keccak = {0};

	parent->has_failed |= start->has_failed || rest->has_failed;
	if (length + start->length + rest->length < sizeof(hash) && !is_root)
	{
		rlp_raw(parent, prefix, length);
		rlp_raw(parent, start->bytes, start->length);
		rlp_raw(parent, rest->bytes, rest->length);
		return;
	}
	keccak_add(&keccak, prefix, length);
	keccak_add(&keccak, start->bytes, start->length);
	keccak_add(&keccak, rest->bytes, rest->length);
	keccak_finish(&keccak, hash);
	rlp_string(parent, hash, sizeof(hash));
}

/* NOLINTBEGIN(misc-no-recursion): a key's length bounds it */

static void
add_children(Trie *trie, Rlp *node, int first, int end, int depth)
{
	for (int child = 0; child <= CHILDREN; child++)
	{
		int next = first;

		while (next < end && nibble(key_of(trie, next), depth) == child)
			next++;
		if (next == first)
			rlp_raw(node, &(uint8_t){RLP_STRING}, 1);
		else if (!node->has_failed)
			add_node(trie, node, first, next, depth + 1);
		first = next;
	}
}

/* Of the items with these ranks, whose keys are the same up to "depth". */
static void
add_node(Trie *trie, Rlp *parent, int first, int end, int depth)
{
	uint8_t bytes[NODE_BYTES];
	Rlp node = {bytes, sizeof(bytes)};
	const Rlp *value = &(Rlp){bytes};
	Key lowest = key_of(trie, first);
	Key highest = key_of(trie, end - 1);
	int shared = depth;

	while (shared < lowest.nibbles && nibble(lowest, shared) == nibble(highest, shared))
		shared++;
	if (end - first == 1)
	{
		uint8_t prefix[RLP_MOST_PREFIX];

		value = encoding_at(trie, place_of(trie, first));
		add_path(&node, lowest, depth, shared, IS_LEAF);
		rlp_raw(&node, prefix, rlp_prefix(prefix, RLP_STRING, value->length));
	}
	else if (shared == depth)
		add_children(trie, &node, first, end, depth);
	else
	{
		add_path(&node, lowest, depth, shared, 0);
		add_node(trie, &node, first, end, shared);
	}
	add_reference(parent, &node, value, depth == 0);
}

/* NOLINTEND(misc-no-recursion) */

/* False if an item has no encoding. */
bool
trie_root(TrieItems items, uint8_t root[KECCAK256_BYTES])
{
	uint8_t bytes[1 + KECCAK256_BYTES] = {0};
	Rlp reference = {bytes, sizeof(bytes)};

	if (items.count > 0)
		add_node(&(Trie){items, items.first}, &reference, 0, items.count, 0);
	else
		keccak256(&(uint8_t){RLP_STRING}, 1, bytes + 1);
	memcpy(root, bytes + 1, KECCAK256_BYTES);
	return !reference.has_failed;
}

/* Of the longest of these items, as JSON. */
size_t
trie_longest_item(const Json *first)
{
	size_t longest = 0;

	for (const Json *item = first; item != NULL; item = item->next)
		if ((size_t) (item->token_end - item->token) > longest)
			longest = item->token_end - item->token;
	return longest;
}
