/*
 * status.c
 *	  Ask an endpoint for its head, and for the rest of its status when that can have
 *	  changed.
 *
 * A node whose head stays or grows is the node that it was. Its network and its syncing are
 * asked for again after anything else, and once in a long while.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/worker_state.h"
#include "follow/status.h"
#include "follow/step.h"

/* How far apart these are asked for, both in polls and in time. */
#define FULL_STATUS_POLLS 100
#define FULL_STATUS_MS 5000
#define MARKS_POLLS 12
#define MARKS_MS 3000

static bool
is_long_ago(const Scout *scout, PollMoment moment, int polls, int milliseconds)
{
	return scout->polls - moment.poll >= polls &&
		   TimestampDifferenceExceeds(moment.time, scout->poll_began, milliseconds);
}

static bool
needs_full_status(const Scout *scout)
{
	TroubleKind trouble = scout->trouble.kind;

	return scout->status.head == NULL || scout->follower->tip_key == NULL ||
		   scout->wants_full_status ||
		   (trouble == TROUBLE_BEHIND ? scout->status.syncing != SYNCING_NO
									  : trouble != TROUBLE_NONE) ||
		   is_long_ago(scout, scout->full_status_at, FULL_STATUS_POLLS, FULL_STATUS_MS);
}

void
ask_status(Scout *scout)
{
	bool in_full = needs_full_status(scout);
	bool marks_may_differ =
		in_full || (scout->status.head->height != scout->marks_at.height &&
					is_long_ago(scout, scout->marks_at, MARKS_POLLS, MARKS_MS));

	scout->step = STEP_STATUS;
	scout->poll_version = scout->follower->tip_version;
	node_ask_status(&scout->node, in_full,
					scout->follower->settings->use_finality && marks_may_differ,
					scout->status.head);
}

/* False if only the head was asked for, and it shows that the rest may have changed. */
bool
status_is_enough(Scout *scout)
{
	const Header *head = scout->node.inquiry.status.head;
	const Header *was = scout->status.head;

	scout->wants_full_status =
		!scout->node.inquiry.in_full && !same_block(head, was) &&
		(head->height == was->height + 1 ? head->parent.key && !is_parent_of(was, head)
										 : head->height <= was->height);
	return !scout->wants_full_status;
}

/* What was not asked for stays as it was. */
void
keep_status(Scout *scout, const Header *tip)
{
	const Inquiry *answer = &scout->node.inquiry;
	const NodeStatus *marks = answer->with_marks ? &answer->status : &scout->status;
	NodeStatus said = answer->in_full ? answer->status : scout->status;
	MemoryContext older = scout->status_context;
	MemoryContext caller;
	PollMoment now = {++scout->polls, GetCurrentTimestamp(), answer->status.head->height};

	/* One that has stopped saying may be syncing, until it has passed us. */
	if (said.syncing == SYNCING_UNSAID)
		said.syncing = scout->says_syncing && !(tip && now.height > tip->height)
						   ? SYNCING_YES
						   : SYNCING_NO;
	else if (answer->in_full)
		scout->says_syncing = true;

	scout->status_context = AllocSetContextCreate(
		scout->follower->context, "reorg_guard status", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(scout->status_context);
	said.head = header_copy(answer->status.head);
	said.network = said.network ? pstrdup(said.network) : NULL;
	said.safe = header_copy(marks->safe);
	said.finalized = header_copy(marks->finalized);
	scout->status = said;
	MemoryContextSwitchTo(caller);
	if (older != NULL)
		MemoryContextDelete(older);

	if (answer->in_full)
		scout->full_status_at = now;
	if (answer->with_marks)
		scout->marks_at = now;
	scout->was_tried = true;
	scout->heard_at = now.time;
	scout->heard_height = now.height;
	scout->is_sure = false;
	scout->judged_version = NO_VERSION;
	pace_note_head(&scout->pace, now.height);
	worker_note_poll(scout->endpoint->id, now.height);
}

/* Its evidence no longer counts. */
void
forget_status(Scout *scout)
{
	scout->was_tried = true;
	scout->status.head = NULL;
	worker_note_agreement(scout->endpoint->id, false);
}
