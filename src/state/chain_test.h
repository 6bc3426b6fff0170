/*
 * chain_test.h
 *	  Tell whether a row of a shared state table is one chain's.
 */
#ifndef REORG_STATE_CHAIN_TEST_H
#define REORG_STATE_CHAIN_TEST_H

#include "catalog/guard.h"

typedef struct ChainTest ChainTest;

extern ChainTest *chain_test_create(const Guard *guard, Relation table);
extern TupleTableSlot *row_if_of_chain(ChainTest *test, TupleTableSlot *row);

#endif
