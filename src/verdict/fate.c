/*
 * fate.c
 *	  What becomes of a row: whether it is shown or deleted, how it counts, and what
 *	  makes up for it.
 *
 * This is the only place that decides. judge.c gathers the evidence; the view, the
 * counts, a reorg and the sweep do as the answer says.
 */
#include "verdict/fate.h"

/* Must we presume that the reorg under way replaced it, since lineage cannot say? */
static bool
is_presumed_replaced(const Evidence *row, OccasionKind occasion)
{
	if (row->reach == REACH_NONE ||
		(row->reach == REACH_LINKED && row->standing == STANDING_SUPERSEDED))
		return false;
	if (!row->has_hash)
		return true;
	return row->standing != STANDING_CANONICAL &&
		   (row->reach == REACH_BLIND || occasion == OCCASION_REWIND);
}

static bool
is_due(const Evidence *row, OccasionKind occasion, bool replaced)
{
	switch (occasion)
	{
		case OCCASION_READ:
			return false;
		case OCCASION_REORG:
			return replaced;
		case OCCASION_DEFERRAL:
			return replaced && !row->has_hash;
		case OCCASION_REWIND:
			return true;
		case OCCASION_SWEEP:
			return replaced || (row->standing == STANDING_DISPROVED && row->deep);
		case OCCASION_IN_THE_WAY:
			return replaced || row->standing == STANDING_DISPROVED || row->above_tip;
		case OCCASION_HEADER_LOST:
			return !row->has_hash;
	}
	return false;
}

/*
 * With retraction off, a row is spared once: by its reorg, or by the first sweep to find
 * it.
 */
static Action
action_for(const Evidence *row, Policy policy, OccasionKind occasion, bool replaced)
{
	if (!is_due(row, occasion, replaced))
		return ACTION_LEAVE;
	if (policy.retracts)
		return ACTION_DELETE;
	return occasion == OCCASION_SWEEP && (replaced || row->marked) ? ACTION_LEAVE
																   : ACTION_SPARE;
}

/*
 * With retraction off, what was released stays in the view. Not so a row with no hash
 * that is waiting to be deleted: its replacement may be beside it, and look the same.
 */
static bool
is_shown(const Evidence *row, Policy policy)
{
	if (!policy.retracts && row->was_released && (row->has_hash || !row->owed))
		return true;
	return row->released && !is_disproved(row->standing);
}

static Tally
tally_of(const Evidence *row, Policy policy, bool shown)
{
	if (row->standing == STANDING_SUPERSEDED)
		return row->was_released ? TALLY_ORPHANED : TALLY_NONE;

	/* Nothing deleted it, so it is shown beside whatever was loaded in its place. */
	if (row->standing == STANDING_IN_GAP && !policy.retracts && shown)
		return TALLY_ORPHANED;
	return shown || row->released ? TALLY_NONE : TALLY_HELD;
}

static Cause
cause_of(const Evidence *row, OccasionKind occasion, bool replaced_now)
{
	if (replaced_now)
		return row->released_before ? CAUSE_CORRECTED : CAUSE_DISCARDED;
	if (row->standing == STANDING_SUPERSEDED)
		return row->was_released ? CAUSE_CORRECTED : CAUSE_DISCARDED;
	return occasion == OCCASION_REWIND && row->standing != STANDING_DISPROVED
			   ? CAUSE_REWOUND
			   : CAUSE_DISCARDED;
}

/* A row with no hash may be the replacement, loaded since its reorg listed the height. */
static Refill
refill_for(const Evidence *row, Policy policy, OccasionKind occasion, bool replaced)
{
	if (occasion == OCCASION_REWIND || (replaced && row->reach != REACH_NONE))
		return REFILL_NONE;
	if (policy.owned)
		return occasion == OCCASION_SWEEP ? REFILL_REWIND : REFILL_NONE;
	return row->owed && row->has_hash && replaced ? REFILL_NONE : REFILL_HOLE;
}

Fate
fate_of(const Evidence *row, Policy policy, OccasionKind occasion)
{
	bool replaced_now = is_presumed_replaced(row, occasion);
	bool replaced = replaced_now || row->standing == STANDING_SUPERSEDED;
	Fate fate = {
		.shown = is_shown(row, policy),
		.action = action_for(row, policy, occasion, replaced),
		.cause = cause_of(row, occasion, replaced_now),
		.replaced_now = replaced_now,
	};

	fate.tally = tally_of(row, policy, fate.shown);
	if (fate.action != ACTION_LEAVE)
		fate.refill = refill_for(row, policy, occasion, replaced);
	fate.needs_mark =
		fate.action != ACTION_DELETE && !row->recorded &&
		(replaced || row->standing == STANDING_IN_GAP ||
		 (row->standing == STANDING_DISPROVED && (row->deep || row->verified)));
	return fate;
}

/* Must a table's rows go in the transaction of their reorg? A view could not hide them. */
bool
table_cannot_wait(bool append_only, bool owned, bool has_hash)
{
	return !append_only || owned || !has_hash;
}
