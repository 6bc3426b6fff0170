/*
 * carry_out.c
 *	  Do to lineage and the tables what fork choice has decided.
 */
#include "postgres.h"

#include "lineage/carry_out.h"

#include "catalog/cut.h"
#include "catalog/event.h"
#include "catalog/suspect.h"
#include "catalog/worker_state.h"
#include "retract/hold.h"
#include "retract/marks.h"
#include "retract/restore.h"
#include "retract/sweep.h"

static bool
orphans_linger(Chain *chain)
{
	List *guards = guard_list(chain);
	ListCell *cell;

	foreach (cell, guards)
		if (suspects_owed(lfirst(cell)) != NIL)
			return true;
	return chain->retraction == RETRACT_OFF;
}

/* Make the branch canonical. True if any of it had been recorded off the chain. */
static bool
adopt_branch(Chain *chain, Decision *decision)
{
	Header *head = decision->head;
	int64 parent_height = decision->linked ? decision->fork_height : NO_HEIGHT;
	bool recorded = head->status != STATUS_UNRECORDED && head->status != STATUS_CANONICAL;
	bool returning = recorded || decision->below_head.count > 0;

	if (returning)
	{
		/* A block stays released only while rows that were shown are still there. */
		bool rows_stayed = orphans_linger(chain);
		StoreWriter *writer = writer_open(HEADER_TABLE);

		for (int i = decision->below_head.count - 1; i >= 0; i--)
		{
			Header *header = header_by_tid(chain, &decision->below_head.items[i]);

			header->parent_height = parent_height;
			header->released &= rows_stayed;
			header_promote(writer, chain, header);
			parent_height = header->height;
			header_free(header);
		}
		if (recorded)
		{
			head->parent_height = parent_height;
			head->released &= rows_stayed;
			header_promote(writer, chain, head);
		}
		writer_close(writer);
	}
	if (head->status == STATUS_UNRECORDED)
	{
		head->parent_height = parent_height;
		header_insert(chain, head, STATUS_CANONICAL);
	}
	if (decision->rejoin != NULL)
		header_link(decision->rejoin, head->height);
	return returning;
}

/* Supersede the losing headers. Returns the highest tip that the lowest was under. */
static int64
supersede_losers(Chain *chain, Decision *decision, const Reorg *reorg)
{
	StoreWriter *writer = writer_open(HEADER_TABLE);
	int64 highest_tip = reorg->old_height;
	StoreScan scan;
	Header *header;
	Header *prior;

	lineage_scan(&scan, chain, HEADER_CANONICAL, decision->lowest_removed,
				 decision->highest_removed);
	for (header = lineage_next(&scan, BackwardScanDirection); header; header = prior)
	{
		const Header *below;

		prior = lineage_next(&scan, BackwardScanDirection);
		below = prior ? prior : decision->fork;

		header->released |= header->height <= reorg->released_before;
		header->peak_tip = highest_tip = Max(highest_tip, header->peak_tip);
		header->reorg_id = reorg->id;
		header_supersede(writer, header, below ? below->hash.key : NULL);
		header_free(header);
	}
	scan_end(&scan);
	writer_close(writer);

	if (decision->fork != NULL &&
		highest_tip > Max(reorg->new_height, decision->fork->peak_tip))
		header_set_peak(decision->fork, highest_tip);
	return highest_tip;
}

static void
lower_release(Chain *chain, const Decision *decision, const Reorg *reorg)
{
	chain->released_peak = Max(chain->released_peak, reorg->released_before);
	chain->released_floor = Min(reorg->released_before, reorg->fork_height);

	/* A mark was set on a block, and says nothing of the block's replacement. */
	if (crosses_mark(decision, chain->safe_height))
		chain->safe_height = reorg->fork_height;
	if (crosses_mark(decision, chain->finalized_height))
		chain->finalized_height = reorg->fork_height;
	chain->finalized_recorded = Min(chain->finalized_recorded, chain->finalized_height);
}

static void
clear_halt_if_taken(Chain *chain)
{
	Header *refused = header_by_key(chain, chain->halted_key);

	if (refused != NULL && refused->status == STATUS_CANONICAL)
	{
		chain->halted_key = NULL;
		chain->halt = (Halt){HALT_NONE};
	}
}

static void
restore_returning(Chain *chain, const Decision *decision, const Header *offered)
{
	restore_returned(chain, decision->fork_height + 1, decision->head->height,
					 offered ? offered->hash.key : NULL);
}

static int64
highest_affected(const Decision *decision)
{
	if (decision->rejoin != NULL)
		return decision->rejoin->height - 1;
	return decision->in_backfill ? Max(decision->old_tip->height, decision->head->height)
								 : MAX_HEIGHT;
}

static int64
lowest_replaced(const Decision *decision)
{
	return decision->exact ? decision->lowest_removed : decision->fork_height + 1;
}

/* With no lag, readers of the plain views expect reorgs. Those of a cut never do. */
static bool
is_breach(const Chain *chain, const Decision *decision, const Reorg *reorg)
{
	bool holds_back = chain->lag > 0 || chain->release_on != RELEASE_ON_LAG;

	return (holds_back && !decision->in_backfill &&
			lowest_replaced(decision) <= reorg->released_before) ||
		   cut_has_shown(chain, decision->fork_height + 1);
}

static void
record_event(const Chain *chain, const Decision *decision, Reorg *reorg, int64 highest_tip)
{
	reorg->depth = decision->depth;
	reorg->old_head = decision->old_tip->hash.text;
	reorg->new_head = (decision->rejoin ? decision->old_tip : decision->head)->hash.text;
	reorg->burial = highest_tip - lowest_replaced(decision);
	event_record(chain, reorg);
}

/* False, with nothing changed, if a state table cannot be undone that far. */
static bool
carry_out_reorg(Chain *chain, Decision *decision, Intent intent, const Header *offered)
{
	Reorg reorg = {
		.fork_height = decision->fork_height,
		.old_height = decision->old_tip->height,
		.new_height = decision->rejoin ? decision->old_tip->height : decision->head->height,
		.ceiling = highest_affected(decision),
		.released_before = chain_released(chain, tip_height(chain)),
		.exact = decision->exact,
	};
	RetractionPlan *plan = plan_reorg(chain, &reorg);
	int64 highest_tip;

	if (plan->outrun != NULL)
	{
		if (intent == INTENT_ACCEPT)
			plan_refuse(plan);
		decision->halt =
			(Halt){HALT_UNDO_LOG, psprintf("it outruns the undo log of %s", plan->outrun)};
		return false;
	}

	reorg.id = decision->reorg_id = store_nextval(EVENT_SEQUENCE);
	reorg.breached = is_breach(chain, decision, &reorg);
	highest_tip = supersede_losers(chain, decision, &reorg);
	reorg.returning = adopt_branch(chain, decision);

	if (!decision->in_backfill)
	{
		lower_release(chain, decision, &reorg);
		chain->backfilled_below = Min(chain->backfilled_below, reorg.fork_height + 1);
		chain->waiting = false;
		chain->dropped_from =
			intent == INTENT_OFFER || intent == INTENT_FOLLOW
				? Max(undropped_height(chain, reorg.old_height), reorg.new_height)
				: reorg.new_height;
		chain->dropped_to = reorg.new_height;
	}
	clear_halt_if_taken(chain);
	chain_save(chain);

	record_event(chain, decision, &reorg, highest_tip);
	apply_or_hold(plan, &reorg);
	if (reorg.returning)
		restore_returning(chain, decision, offered);
	worker_wake_at_commit();
	return true;
}

static void
note_backfill(Chain *chain, const Decision *decision)
{
	Header *oldest = canonical_at_or_above(chain, decision->head->height + 1);

	if (oldest->height <= chain->backfilled_below)
		return;
	chain->backfilled_below = oldest->height;
	chain_save(chain);
}

static void
carry_out_addition(Chain *chain, Decision *decision, const Header *offered)
{
	bool halted = chain->halted_key != NULL;
	bool returning;

	/* Nothing is proven in a gap, so orphans that it will cover must go now. */
	if (decision->outcome == OUTCOME_EXTENDED && !decision->linked)
		sweep_owed(chain, decision->fork_height + 1);
	returning = adopt_branch(chain, decision);

	if (decision->outcome == OUTCOME_BACKFILLED && decision->fork == NULL)
		note_backfill(chain, decision);

	/* Rows that the sweep could not judge may be disproved now. */
	if (decision->outcome != OUTCOME_EXTENDED)
		mark_unswept(
			chain, decision->linked ? decision->fork_height + 1 : decision->root->height,
			decision->rejoin ? decision->rejoin->height - 1 : decision->head->height);
	if (returning)
	{
		clear_halt_if_taken(chain);
		restore_returning(chain, decision, offered);
	}
	if ((chain->waiting && decision->outcome == OUTCOME_EXTENDED) ||
		halted != (chain->halted_key != NULL))
	{
		chain->waiting = false;
		chain_save(chain);
	}
}

void
set_waiting(Chain *chain, bool waiting)
{
	if (chain->waiting == waiting)
		return;
	chain->waiting = waiting;
	chain_save(chain);
}

static void
keep_waiting(Chain *chain, Header *head)
{
	if (head->status == STATUS_UNRECORDED)
		header_insert(chain, head, STATUS_WAITING);
	else if (head->status == STATUS_WAITING && !chain->heaviest)
	{
		Header *newest = newest_waiting(chain);

		if (newest->arrival != head->arrival)
			header_touch(chain, head);
	}
	set_waiting(chain, true);
}

static void
halt(Chain *chain, const Decision *decision)
{
	Ceilings ceilings = {0};

	if (!decision->repeated)
		add_ceiling(&ceilings, NULL, decision->fork_height);
	cuts_lower(chain, ceilings, "a halted branch");

	if (keys_equal(chain->halted_key, decision->head->hash.key) &&
		strcmp(chain->halt.reason, decision->halt.reason) == 0)
		return;
	chain->halted_key = decision->head->hash.key;
	chain->halt = decision->halt;
	chain_save(chain);
}

/*
 * A lone header is an uncle, unless little but a gap parts it from the tip, which may then
 * be the stray. One that was recorded before is no growth.
 */
static bool
has_grown_too_low(const Chain *chain, const Decision *decision)
{
	HeaderStatus status = decision->head->status;

	return decision->too_low &&
		   (decision->repeated || decision->below_head.count > 0 ||
			(decision->linked && !decision->exact &&
			 decision->removed <= chain->max_drop)) &&
		   (status == STATUS_UNRECORDED || status == STATUS_WAITING);
}

/* "offered" is the header that the caller sent, if it sent one. */
Decision *
carry_out(Chain *chain, Decision *decision, Intent intent, const Header *offered)
{
	Header *head = decision->head;

	if (decision->outcome == OUTCOME_REORG &&
		!carry_out_reorg(chain, decision, intent, offered))
		decision->outcome = OUTCOME_HALTED;

	switch (decision->outcome)
	{
		case OUTCOME_DUPLICATE:
			if (decision->rejoin != NULL)
				carry_out_addition(chain, decision, offered);
			break;
		case OUTCOME_BACKFILLED:
		case OUTCOME_EXTENDED:
			carry_out_addition(chain, decision, offered);
			break;
		case OUTCOME_WAITING:
			keep_waiting(chain, head);
			break;
		case OUTCOME_HALTED:
			halt(chain, decision);
			break;
		case OUTCOME_SIDE:
			if (has_grown_too_low(chain, decision))
				chain_note_low_rival(chain, head->hash.key, decision->old_tip->height);
			break;
		case OUTCOME_REORG:
			break;
	}
	if (head->status == STATUS_UNRECORDED)
		header_insert(chain, head, STATUS_SIDE);
	return decision;
}
