/*
 * contents.h
 *	  What a block has besides its logs.
 */
#ifndef REORG_FETCH_CONTENTS_H
#define REORG_FETCH_CONTENTS_H

#include "abi/abi.h"
#include "abi/keccak.h"
#include "node/json.h"

/* Bits. */
typedef enum Part
{
	PART_HEADER = 1,
	PART_TRANSACTIONS = 2,
	PART_RECEIPTS = 4,
	PART_TRACES = 8,
	PART_WITHDRAWALS = 16 /* they come with transactions */
} Part;

/* A number of 256 bits, or an address, that may be absent. */
typedef struct Word
{
	bool is_there;
	uint8 bytes[ABI_WORD]; /* an address has the first twenty */
} Word;

typedef struct Receipt
{
	uint8 hash[ABI_WORD]; /* of its transaction */
	int status;			  /* negative before Byzantium */
	int64 gas_used;
	int64 first_log; /* that log's index; negative if it has none */
	Word gas_price;
	Word contract;
} Receipt;

typedef struct Transaction
{
	uint8 hash[ABI_WORD];
	int64 type;
	Word from;
	Word to;
	Word value;
	Word nonce;
	Word gas_price;
	Word mint;	  /* by a rollup's deposit */
	uint8 *input; /* NULL if its type has none */
	int input_length;
} Transaction;

typedef enum MoveKind
{
	MOVE_CALL,
	MOVE_CREATE,
	MOVE_SELFDESTRUCT,
	MOVE_WITHDRAWAL,
	MOVE_MINT,
	MOVE_SYSTEM /* by a rollup itself, such as a refund */
} MoveKind;

#define NO_PATH (-1)

/* Of the chain's own coin, that took effect. */
typedef struct Move
{
	MoveKind kind;
	int transaction; /* its place; negative if it has none */
	Word from;
	Word to;
	Word value;
	int depth;						   /* NO_PATH if it is no frame of a trace */
	int32 path[FLEXIBLE_ARRAY_MEMBER]; /* from its transaction's call down to its own */
} Move;

/* Of a Bitcoin transaction. */
typedef struct Output
{
	int transaction; /* its place */
	int index;
	bool is_coinbase;
	uint8 transaction_hash[ABI_WORD];
	char *coins;   /* as the node spelled that number */
	char *address; /* NULL if it pays to none */
	int length;
	uint8 script[FLEXIBLE_ARRAY_MEMBER];
} Output;

typedef struct Contents
{
	int parts; /* that it has so far */

	Word parent;
	Word miner;
	Word gas_used;
	Word gas_limit;
	Word base_fee;
	bool is_merged;		   /* it has no difficulty */
	int transaction_count; /* negative if the node does not say */

	Transaction *transactions;
	List *withdrawals; /* Move */
	Receipt *receipts;
	int receipt_count;
	bool needs_receipts; /* and does not merely have them, for its logs */
	List *moves;		 /* by its traces */
	List *outputs;
} Contents;

extern Word word_from_json(const Json *number);
extern Word address_from_json(const Json *address);
extern bool word_is_zero(Word word);
extern bool is_precompile(const uint8 *address);
extern bool contents_take_block(Contents *contents, const Json *block, int parts);
extern void contents_take_receipts(Contents *contents, const Json *receipts,
								   List *proved_logs, bool is_proved);
extern const Receipt *contents_receipt(const Contents *contents, int64 place,
									   const uint8 *hash);
extern const Transaction *contents_transaction(const Contents *contents, int64 place,
											   const uint8 *hash);
extern void contents_digest(const Contents *contents, Keccak *keccak);

#endif
