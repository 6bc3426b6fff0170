/*
 * transactions.h
 *	  Whether transactions and withdrawals are those that a header commits to.
 */
#ifndef REORG_PROOF_TRANSACTIONS_H
#define REORG_PROOF_TRANSACTIONS_H

#include "json/json.h"

extern size_t transactions_scratch_bytes(const Json *block);
extern bool transactions_contradict_root(const Json *block, uint8_t *scratch);
extern bool withdrawals_contradict_root(const Json *block);

#endif
