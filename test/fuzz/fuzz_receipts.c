/*
 * fuzz_receipts.c
 *	  Any JSON may come as a block and its receipts. None proves under another root.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "proof/receipts.h"
#include "proof/transactions.h"

#define MOST_ALLOCATIONS 4096

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void *allocations[MOST_ALLOCATIONS];
static int allocation_count = 0;

static void *
allocate(size_t size)
{
	assert(allocation_count < MOST_ALLOCATIONS);
	return allocations[allocation_count++] = malloc(size);
}

/* The header lists whichever transactions the receipts have, so that they reach the trie.
 */
static void
list_transactions(Commitment *commitment, const Json *receipts)
{
	uint8_t hash[KECCAK256_BYTES] = {0};
	Keccak keccak = {0};

	commitment->transactions = 0;
	for (const Json *receipt = receipts; receipt != NULL; receipt = receipt->next)
	{
		(void) json_bytes(json_field(receipt, "transactionHash"), hash, sizeof(hash));
		keccak_add(&keccak, hash, sizeof(hash));
		commitment->transactions++;
	}
	keccak_finish(&keccak, commitment->listed);
}

static void
prove(const Json *header, const Json *receipts)
{
	uint8_t *scratch = allocate(receipts_scratch_bytes(receipts));
	Commitment commitment;
	Covered covered;

	commitment_read(&commitment, header);
	(void) bloom_says_anything(&commitment.bloom);
	(void) receipts_prove(&commitment, receipts, scratch, &covered);
	list_transactions(&commitment, receipts);
	if (receipts_prove(&commitment, receipts, scratch, &covered) != RECEIPTS_PROVED)
		return;
	assert(covered.first >= 0 && covered.end <= commitment.transactions);
	commitment.root[0] ^= 1;
	assert(receipts_prove(&commitment, receipts, scratch, &covered) != RECEIPTS_PROVED);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(allocate(size + 1), data, size);
	bool too_many_values;
	const Json *json;
	const Json *block;

	text[size] = '\0';
	json = json_read(text, (int) size, true, allocate, &too_many_values);
	prove(json_field(json, "header"), json_first(json_field(json, "receipts")));
	block = json_field(json, "header");
	(void) transactions_contradict_root(block, allocate(transactions_scratch_bytes(block)));
	(void) withdrawals_contradict_root(block);
	while (allocation_count > 0)
		free(allocations[--allocation_count]);
	return 0;
}
