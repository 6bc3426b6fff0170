/*
 * bitcoin.h
 *	  The rounds of a fetch from a Bitcoin node.
 */
#ifndef REORG_FETCH_BITCOIN_H
#define REORG_FETCH_BITCOIN_H

#include "fetch/answers.h"

extern bool is_bitcoin(const FollowSettings *settings);
extern List *bitcoin_calls(Fetch *fetch, const Chain *chain);
extern RpcCall *bitcoin_witness(const Fetch *fetch);
extern void take_bitcoin_witness(Fetch *fetch, const RpcCall *witness);
extern void take_bitcoin_hash(Fetch *fetch, const RpcCall *call, Exam *exam);
extern void take_bitcoin_block(Fetch *fetch, const RpcCall *call, Exam *exam);

#endif
