/*
 * rules.h
 *	  What can be proved of a chain, as learned from its blocks.
 */
#ifndef REORG_FETCH_RULES_H
#define REORG_FETCH_RULES_H

#include "catalog/endpoint.h"
#include "fetch/block.h"
#include "node/back_off.h"
#include "proof/commitment.h"

/* A mismatch may be a passing fault until there have been so many in a row. */
#define MISMATCHES_BY_CHANCE 2

typedef struct Rules
{
	const FollowSettings *settings;
	Precedent precedent;
	bool is_unsaved;
	bool has_bare_headers; /* with no root and no bloom */
	int mismatches;		   /* in a row, while no block has matched */
	BackOff rest;		   /* no proof is tried meanwhile */
} Rules;

extern bool rules_are_known(const Rules *rules);
extern bool rules_allow_header(const Rules *rules, const Commitment *commitment,
							   int64 height);
extern bool rules_demand_proof(const Rules *rules, const Commitment *commitment,
							   int64 height);
extern bool rules_trust_bloom(const Rules *rules, const Commitment *commitment,
							  int64 height);
extern bool rules_demand_transactions(const Rules *rules, const Commitment *commitment);
extern bool rules_pay_withdrawals_in_coin(const Rules *rules);
extern bool rules_mint_by_rewards(const Rules *rules);
extern void rules_note_match(Rules *rules, int64 height);
extern void rules_note_header(Rules *rules, const Commitment *commitment, int64 height);
extern void rules_note_proof(Rules *rules, const Commitment *commitment, int64 height,
							 List *logs, bool has_outsiders);
extern void rules_note_mismatch(Rules *rules, const Commitment *commitment);
extern void rules_save(Rules *rules);

#endif
