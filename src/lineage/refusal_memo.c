/*
 * refusal_memo.c
 *	  Remember the last branch that did not become canonical.
 *
 * Tracing a long one again for each header that is added to it would be quadratic.
 * The memo can only repeat a refusal: a branch is always traced in full before it wins.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "lineage/refusal_memo.h"
#include "lineage/work.h"

typedef struct Refusal
{
	Oid chain_table;
	int64 chain_id;
	bool heaviest;
	int max_depth;
	Outcome outcome;
	int depth;
	bytea *head_key;
	bytea *root_key;
	bytea *tip_key;
	Numeric deficit; /* the work by which a side branch trails; NULL if it is too low */
} Refusal;

static MemoryContext refusal_context;
static Refusal *refusal = NULL;

static void
forget_at_abort(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		refusal = NULL;
}

static void
forget_at_rollback(SubXactEvent event, SubTransactionId sub, SubTransactionId parent,
				   void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		refusal = NULL;
}

void
refusal_memo_init(void)
{
	refusal_context = AllocSetContextCreate(TopMemoryContext, "reorg_guard refused branch",
											ALLOCSET_SMALL_SIZES);
	RegisterXactCallback(forget_at_abort, NULL);
	RegisterSubXactCallback(forget_at_rollback, NULL);
}

Decision *
refuse_branch(const Chain *chain, Decision *decision, Outcome outcome, Numeric deficit)
{
	MemoryContext caller;
	Refusal *memo;

	decision->outcome = outcome;
	refusal = NULL;
	if (decision->root == NULL)
		return decision;

	MemoryContextReset(refusal_context);
	caller = MemoryContextSwitchTo(refusal_context);
	memo = palloc(sizeof(Refusal));
	*memo = (Refusal){
		.chain_table = store_oid(CHAIN_TABLE),
		.chain_id = chain->id,
		.heaviest = chain->heaviest,
		.max_depth = chain->max_depth,
		.outcome = outcome,
		.depth = decision->depth,
		.head_key = key_copy(decision->head->hash.key, refusal_context),
		.root_key = key_copy(decision->root->hash.key, refusal_context),
		.tip_key = key_copy(decision->old_tip->hash.key, refusal_context),
		.deficit = deficit ? DatumGetNumericCopy(NumericGetDatum(deficit)) : NULL,
	};
	MemoryContextSwitchTo(caller);
	refusal = memo;
	return decision;
}

static bool
is_canonical(const Header *header)
{
	return header != NULL && header->status == STATUS_CANONICAL;
}

static int
depth_with_growth(const Chain *chain, int depth, const Header *tip_then)
{
	StoreScan scan;

	lineage_scan(&scan, chain, HEADER_CANONICAL, tip_then->height + 1, MAX_HEIGHT);
	while (depth < PG_INT32_MAX && scan_next(&scan, ForwardScanDirection))
		depth++;
	scan_end(&scan);
	return depth;
}

/* Refuse a header that only lengthens the branch refused last, if nothing changed. */
bool
repeat_refusal(const Chain *chain, Decision *decision)
{
	Header *head = decision->head;
	Header *parent;
	Header *tip_then;
	Numeric deficit = NULL;
	bool holds;

	if (refusal == NULL || !keys_equal(refusal->head_key, head->parent.key) ||
		refusal->chain_id != chain->id || refusal->chain_table != store_oid(CHAIN_TABLE) ||
		refusal->heaviest != chain->heaviest || refusal->max_depth != chain->max_depth)
		return false;

	parent = header_by_key(chain, head->parent.key);
	decision->root = header_by_key(chain, refusal->root_key);
	tip_then = header_by_key(chain, refusal->tip_key);
	if (parent == NULL || decision->root == NULL || is_canonical(decision->root) ||
		!is_canonical(tip_then))
		return false;
	check_parent_height(head, parent);

	if (refusal->outcome == OUTCOME_WAITING)
		holds = header_by_key(chain, decision->root->parent.key) == NULL;
	else if (refusal->outcome == OUTCOME_HALTED)
		holds = keys_equal(chain->halted_key, parent->hash.key);
	else if (refusal->deficit == NULL)
		holds = decision->too_low = drops_too_far(chain, decision);
	else
	{
		deficit = work_minus(refusal->deficit, header_work(head));
		holds = work_compare(deficit, int64_to_numeric(0)) >= 0 &&
				(head->work != NULL || !chain_is_followed(chain));
	}
	if (!holds)
		return false;

	if (refusal->outcome == OUTCOME_HALTED)
		decision->depth = depth_with_growth(chain, refusal->depth, tip_then);
	decision->halt = chain->halt;
	decision->repeated = true;
	refuse_branch(chain, decision, refusal->outcome, deficit);
	return true;
}
