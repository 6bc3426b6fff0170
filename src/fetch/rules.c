/*
 * rules.c
 *	  What can be proved of a chain, as learned from its blocks.
 *
 * Several chains have roots, hashes or blooms that look real and never match. So a mismatch
 * counts against a node only where others have matched. What has once matched is demanded
 * from then on, until an admin sets proof to 'none'.
 */
#include "postgres.h"

#include "base/query.h"
#include "fetch/rules.h"

/* Blooms rule out blocks once so many had all their logs. Even then, a few are tested. */
#define ENOUGH_BLOOMS 8
#define UNSOUND_BLOOMS (-1)
#define BLOCKS_BETWEEN_TESTS 256

/* Each further mismatch doubles the rest. */
#define MISMATCHES_BEFORE_REST 8
#define MOST_DOUBLINGS 9
#define FIRST_REST_MS INT64CONST(1000)

/* HyperEVM has rare transactions outside its roots, and a header may not show that. */
#define HYPEREVM "chain id 999"
#define HYPEREVM_TESTNET "chain id 998"

/* Gnosis pays its withdrawals in a token, and its bridge mints coin as rewards. */
#define GNOSIS "chain id 100"
#define GNOSIS_TESTNET "chain id 10200"

static bool
is_network(const Rules *rules, const char *name)
{
	return rules->settings->network != NULL && strcmp(rules->settings->network, name) == 0;
}

static bool
is_gnosis(const Rules *rules)
{
	return is_network(rules, GNOSIS) || is_network(rules, GNOSIS_TESTNET);
}

bool
rules_pay_withdrawals_in_coin(const Rules *rules)
{
	return !is_gnosis(rules);
}

/* Only trace_block shows them, and a block with no transaction may have some. */
bool
rules_mint_by_rewards(const Rules *rules)
{
	return is_gnosis(rules);
}

bool
rules_are_known(const Rules *rules)
{
	return rules->precedent.receipts_from < MAX_HEIGHT;
}

bool
rules_allow_header(const Rules *rules, const Commitment *commitment, int64 height)
{
	return commitment->hash_matches || height < rules->precedent.hashes_from;
}

/* A chain may have had other rules once, and then its old headers have another form too. */
bool
rules_demand_proof(const Rules *rules, const Commitment *commitment, int64 height)
{
	return height >= rules->precedent.receipts_from ||
		   (rules_are_known(rules) && commitment->hash_matches);
}

/* Whether its roots and its bloom cover all its transactions, as far as can be told. */
static bool
covers_all(const Rules *rules, const Commitment *commitment)
{
	return commitment->hash_matches && !commitment->may_have_outsiders &&
		   rules->precedent.sound_blooms != UNSOUND_BLOOMS &&
		   !is_network(rules, HYPEREVM) && !is_network(rules, HYPEREVM_TESTNET);
}

/* A chain with Ethereum's headers also has its encoding of transactions. */
bool
rules_demand_transactions(const Rules *rules, const Commitment *commitment)
{
	return rules->settings->proof != PROOF_NONE && covers_all(rules, commitment);
}

/* Whether a log that this bloom lacks is surely not in the block. */
bool
rules_trust_bloom(const Rules *rules, const Commitment *commitment, int64 height)
{
	return rules->precedent.sound_blooms >= ENOUGH_BLOOMS &&
		   rules->settings->network != NULL && covers_all(rules, commitment) &&
		   bloom_says_anything(&commitment->bloom) && height % BLOCKS_BETWEEN_TESTS != 0;
}

static void
note_lowest(Rules *rules, int64 *known, int64 height)
{
	if (height >= *known || rules->settings->proof == PROOF_NONE)
		return;
	*known = height;
	rules->is_unsaved = true;
}

void
rules_note_header(Rules *rules, const Commitment *commitment, int64 height)
{
	rules->has_bare_headers = !commitment->has_root &&
							  !bloom_says_anything(&commitment->bloom) &&
							  commitment->transactions == NO_TRANSACTION_LIST;
	if (commitment->hash_matches)
		note_lowest(rules, &rules->precedent.hashes_from, height);
}

/* A block has matched its header's root: of receipts, or Bitcoin's Merkle root. */
void
rules_note_match(Rules *rules, int64 height)
{
	note_lowest(rules, &rules->precedent.receipts_from, height);
}

static bool
bloom_has_all(const Bloom *bloom, List *logs)
{
	Bloom with_them = *bloom;
	ListCell *cell;

	foreach (cell, logs)
	{
		const Log *log = lfirst(cell);

		bloom_add(&with_them, log->address, ABI_ADDRESS_BYTES);
		for (int i = 0; i < log->topic_count; i++)
			bloom_add(&with_them, log->topics[i], ABI_WORD);
	}
	return memcmp(&with_them, bloom, sizeof(Bloom)) == 0;
}

/* Only for a block with transactions: an empty one matches by accident on any chain. */
void
rules_note_proof(Rules *rules, const Commitment *commitment, int64 height, List *logs,
				 bool has_outsiders)
{
	int *sound = &rules->precedent.sound_blooms;
	int before = *sound;

	rules_note_match(rules, height);
	rules->mismatches = 0;
	rules->rest = (BackOff){0};
	if (before == UNSOUND_BLOOMS || rules->settings->proof == PROOF_NONE)
		return;
	if (has_outsiders)
		*sound = UNSOUND_BLOOMS;
	else if (logs != NIL && bloom_says_anything(&commitment->bloom) &&
			 (before < ENOUGH_BLOOMS || height % BLOCKS_BETWEEN_TESTS == 0))
		*sound = bloom_has_all(&commitment->bloom, logs) ? Min(before + 1, ENOUGH_BLOOMS)
														 : UNSOUND_BLOOMS;
	rules->is_unsaved |= *sound != before;
}

/* On a chain that cannot be proved, receipts would double the cost of each block. */
void
rules_note_mismatch(Rules *rules, const Commitment *commitment)
{
	int doublings;

	if (rules_are_known(rules))
		return;
	rules->mismatches = Min(rules->mismatches + 1, MISMATCHES_BEFORE_REST + MOST_DOUBLINGS);
	doublings =
		commitment->has_root ? rules->mismatches - MISMATCHES_BEFORE_REST : MOST_DOUBLINGS;
	if (doublings >= 0)
		back_off_at_least(&rules->rest, FIRST_REST_MS << doublings);
}

/* Called in a transaction. While an admin is changing the settings, it is put off. */
void
rules_save(Rules *rules)
{
	const Precedent *precedent = &rules->precedent;

	if (rules->is_unsaved)
		rules->is_unsaved =
			private_int64(
				"SELECT reorg_guard.note_precedent($1, $2, $3, $4, $5)::int::bigint",
				SQL_ARGS(int64_arg(rules->settings->chain_id),
						 int64_arg(rules->settings->revision),
						 int64_arg(precedent->receipts_from),
						 int64_arg(precedent->hashes_from),
						 int64_arg(precedent->sound_blooms))) == 0;
}
