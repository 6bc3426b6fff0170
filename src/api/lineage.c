/*
 * lineage.c
 *	  The SQL functions that move a chain's head and marks, and ask about its blocks.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "api/lineage.h"
#include "base/result.h"
#include "lineage/record.h"
#include "lineage/walk.h"
#include "lineage/work.h"
#include "verdict/judge.h"

/* The columns of reorg_outcome. */
enum
{
	COL_OUTCOME,
	COL_DEPTH,
	COL_RESUME_HEIGHT,
	COL_NEED_HEIGHT,
	COL_NEED_HASH,
	COL_REORG_ID
};

static const char *const outcome_names[] = {
	[OUTCOME_DUPLICATE] = "duplicate", [OUTCOME_BACKFILLED] = "backfilled",
	[OUTCOME_WAITING] = "waiting",	   [OUTCOME_SIDE] = "side",
	[OUTCOME_HALTED] = "halted",	   [OUTCOME_REORG] = "reorg",
	[OUTCOME_EXTENDED] = "extended",
};

StoreRow
outcome_columns(const Decision *decision)
{
	Outcome outcome = decision->outcome;
	StoreRow row = {0};

	row_set_string(&row, COL_OUTCOME, outcome_names[outcome]);
	row_set(&row, COL_DEPTH,
			Int32GetDatum(outcome == OUTCOME_REORG || outcome == OUTCOME_HALTED
							  ? decision->depth
							  : 0));
	if (outcome == OUTCOME_REORG)
	{
		row_set_int64(&row, COL_RESUME_HEIGHT, decision->fork_height + 1);
		row_set_int64(&row, COL_REORG_ID, decision->reorg_id);
	}
	else if (outcome == OUTCOME_WAITING)
	{
		row_set_int64(&row, COL_NEED_HEIGHT, decision->root->height - 1);
		row_set_string(&row, COL_NEED_HASH, decision->root->parent.text);
	}
	return row;
}

static Datum
outcome_row(FunctionCallInfo fcinfo, const Decision *decision)
{
	StoreRow row = outcome_columns(decision);

	return result_row(fcinfo, &row);
}

void
check_expected_head(const Chain *chain, BlockHash expected)
{
	Header *tip;

	if (expected.text == NULL)
		return;
	require_hash(expected, "expected_head");
	tip = canonical_tip(chain);
	if (tip == NULL || !keys_equal(tip->hash.key, expected.key))
		ereport(ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("the head of chain \"%s\" is not %s", chain->name, expected.text),
				 tip ? errdetail("It is %s at height %lld.", tip->hash.text,
								 (long long) tip->height)
					 : errdetail("No header is recorded."),
				 errhint("Compare reorg_blocks with the node again, then retry.")));
}

static void
refuse_checkpoint_if_followed(const Chain *chain, const Header *header)
{
	Header *recorded;

	if (header->parent.key != NULL || header->height == 0 || !chain_is_followed(chain))
		return;
	recorded = header_by_key(chain, header->hash.key);
	if (recorded == NULL || recorded->status != STATUS_CANONICAL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot record checkpoint %s on followed chain \"%s\"",
						header->hash.text, chain->name),
				 errhint("Read hashes from reorg_blocks, or pass the parent hash.")));
}

/* "work" and "time" are a numeric and a timestamptz. */
Header *
given_header(int64 height, BlockHash hash, BlockHash parent, NullableDatum work,
			 NullableDatum time)
{
	Header *header = header_make(height, hash, parent);

	if (!work.isnull)
	{
		header->work = DatumGetNumeric(work.value);
		check_work(header->work);
	}
	header->time = DatumGetTimestampTz(time.value);
	header->has_time = !time.isnull && !TIMESTAMP_NOT_FINITE(header->time);
	return header;
}

/* Record such a header. The caller holds the chain's lock. */
Decision *
record_given(Chain *chain, Header *header)
{
	refuse_checkpoint_if_followed(chain, header);
	return record_header(chain, header);
}

SQL_FUNCTION(reorg_record_block);

Datum
reorg_record_block(PG_FUNCTION_ARGS)
{
	char *name = name_arg(fcinfo, 0, "chain");
	int64 height = height_arg(fcinfo, 1, "height");
	BlockHash hash = required_hash_arg(fcinfo, 2, "hash");
	BlockHash parent = hash_arg(fcinfo, 3, "parent_hash");
	BlockHash expected = hash_arg(fcinfo, 6, "expected_head");
	Header *header = given_header(height, hash, parent, fcinfo->args[4], fcinfo->args[5]);
	Chain *chain = chain_lock(name);

	check_expected_head(chain, expected);
	return outcome_row(fcinfo, record_given(chain, header));
}

SQL_FUNCTION(reorg_set_head);

Datum
reorg_set_head(PG_FUNCTION_ARGS)
{
	BlockHash hash = required_hash_arg(fcinfo, 1, "hash");
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));
	Header *head;

	check_expected_head(chain, hash_arg(fcinfo, 2, "expected_head"));
	head = header_by_key(chain, hash.key);
	if (head == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT),
				 errmsg("block %s is not recorded on chain \"%s\"", hash.text, chain->name),
				 errhint("Record it with reorg_record_block().")));
	return outcome_row(fcinfo, record_head(chain, head, INTENT_INSIST));
}

/* The head of the walk that was last added to, or NULL. */
static Header *
waiting_head(const Chain *chain)
{
	Header *newest = newest_waiting(chain);
	TidList walked = {0};
	Header *head;

	if (newest == NULL)
		return NULL;
	head = choose_walk_head(chain, newest, &walked);
	return head ? head : newest;
}

static void
warn_of_break(Chain *chain, const Decision *decision)
{
	const Header *root = decision->root;

	if (root == NULL || decision->linked || root->parent.key == NULL ||
		decision->fork == NULL || decision->fork_height != root->height - 1)
		return;
	chain_note_break(chain, decision->fork_height);
	ereport(WARNING,
			(errmsg("lineage of chain \"%s\" breaks above height %lld", chain->name,
					(long long) decision->fork_height),
			 errdetail("Block %s names parent %s, and %s is recorded there.",
					   root->hash.text, root->parent.text, decision->fork->hash.text),
			 errhint("Record that parent when you can, and the blocks it replaces are "
					 "retracted.")));
}

SQL_FUNCTION(reorg_accept);

Datum
reorg_accept(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));
	Header *head = header_by_key(chain, chain->halted_key);
	Decision *decision;

	if (head == NULL && chain->waiting)
		head = waiting_head(chain);
	if (head == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("chain \"%s\" has no waiting or halted branch", chain->name),
						errhint("reorg_status shows the chain's state and what to do.")));

	decision = record_head(chain, head, INTENT_ACCEPT);
	if (chain->waiting)
	{
		chain->waiting = false;
		chain_save(chain);
	}
	warn_of_break(chain, decision);
	return outcome_row(fcinfo, decision);
}

SQL_FUNCTION(reorg_guard_waiting_root);

/* reorg_guard.waiting_root(chain_id): the key of the header whose parent is needed. */
Datum
reorg_guard_waiting_root(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_by_id(PG_GETARG_INT64(0), GetActiveSnapshot());
	Header *newest = chain ? newest_waiting(chain) : NULL;

	if (newest == NULL)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(branch_root(chain, newest)->hash.key);
}

SQL_FUNCTION(reorg_set_finality);

Datum
reorg_set_finality(PG_FUNCTION_ARGS)
{
	int64 safe = PG_ARGISNULL(1) ? NO_HEIGHT : height_arg(fcinfo, 1, "safe");
	int64 finalized = PG_ARGISNULL(2) ? NO_HEIGHT : height_arg(fcinfo, 2, "finalized");
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	chain_raise_finality(chain, safe, finalized, tip_height(chain));
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_confirmations);

Datum
reorg_confirmations(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_by_name(name_arg(fcinfo, 0, "chain"), GetActiveSnapshot());
	Judge *judge = judge_create(chain, NULL, JUST_READING);
	const Verdict *verdict;
	int64 height;

	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();
	height = height_arg(fcinfo, 1, "height");
	(void) hash_arg(fcinfo, 2, "hash");

	verdict = judge_row(
		judge, height,
		row_spelling(PG_GETARG_DATUM(2), PG_ARGISNULL(2), arg_base_type(fcinfo, 2)));
	if (verdict_is_disproved(verdict))
		PG_RETURN_INT64(-1);
	if (verdict->evidence.standing != STANDING_CANONICAL)
		PG_RETURN_NULL();
	PG_RETURN_INT64(judge_tip(judge) - height + 1);
}

SQL_FUNCTION(reorg_guard_lock_chain);

/* reorg_guard.lock_chain(chain) returns its id. */
Datum
reorg_guard_lock_chain(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	/* Reading the tip fails if the SQL that follows would see an older one. */
	canonical_tip(chain);
	PG_RETURN_INT64(chain->id);
}

SQL_FUNCTION(reorg_guard_released_height);

/* reorg_guard.released_height(chain_id) */
Datum
reorg_guard_released_height(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_by_id(PG_GETARG_INT64(0), GetActiveSnapshot());

	PG_RETURN_INT64(chain ? chain_released(chain, tip_height(chain)) : NO_HEIGHT);
}
