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
is_long_ago(const Poller *poller, PollMoment moment, int polls, int milliseconds)
{
	return poller->polls - moment.poll >= polls &&
		   TimestampDifferenceExceeds(moment.time, poller->poll_began, milliseconds);
}

static bool
needs_full_status(const Poller *poller)
{
	TroubleKind trouble = poller->trouble.kind;

	return poller->status.head == NULL || poller->follower->tip_key == NULL ||
		   poller->wants_full_status ||
		   (trouble == TROUBLE_BEHIND ? poller->status.syncing != SYNCING_NO
									  : trouble != TROUBLE_NONE) ||
		   is_long_ago(poller, poller->full_status_at, FULL_STATUS_POLLS, FULL_STATUS_MS);
}

void
ask_status(Poller *poller)
{
	bool in_full = needs_full_status(poller);
	bool marks_may_differ =
		in_full || (poller->status.head->height != poller->marks_at.height &&
					is_long_ago(poller, poller->marks_at, MARKS_POLLS, MARKS_MS));

	poller->step = STEP_STATUS;
	poller->poll_version = poller->follower->tip_version;
	node_ask_status(&poller->node, in_full,
					poller->follower->settings->use_finality && marks_may_differ,
					poller->status.head);
}

/* False if only the head was asked for, and it shows that the rest may have changed. */
bool
status_is_enough(Poller *poller)
{
	const Header *head = poller->node.inquiry.status.head;
	const Header *was = poller->status.head;

	poller->wants_full_status =
		!poller->node.inquiry.in_full && !same_block(head, was) &&
		(head->height == was->height + 1 ? head->parent.key && !is_parent_of(was, head)
										 : head->height <= was->height);
	return !poller->wants_full_status;
}

/* What was not asked for stays as it was. */
void
keep_status(Poller *poller, const Header *tip)
{
	const Inquiry *answer = &poller->node.inquiry;
	const NodeStatus *marks = answer->with_marks ? &answer->status : &poller->status;
	NodeStatus said = answer->in_full ? answer->status : poller->status;
	MemoryContext older = poller->status_context;
	MemoryContext caller;
	PollMoment now = {++poller->polls, GetCurrentTimestamp(), answer->status.head->height};

	/* One that has stopped saying may be syncing, until it has passed us. */
	if (said.syncing == SYNCING_UNSAID)
		said.syncing = poller->says_syncing && !(tip && now.height > tip->height)
						   ? SYNCING_YES
						   : SYNCING_NO;
	else if (answer->in_full)
		poller->says_syncing = true;

	poller->status_context = AllocSetContextCreate(
		poller->follower->context, "reorg_guard status", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(poller->status_context);
	said.head = header_copy(answer->status.head);
	said.network = said.network ? pstrdup(said.network) : NULL;
	said.safe = header_copy(marks->safe);
	said.finalized = header_copy(marks->finalized);
	poller->status = said;
	MemoryContextSwitchTo(caller);
	if (older != NULL)
		MemoryContextDelete(older);

	if (answer->in_full)
		poller->full_status_at = now;
	if (answer->with_marks)
		poller->marks_at = now;
	poller->was_tried = true;
	poller->heard_at = now.time;
	poller->heard_height = now.height;
	poller->is_sure = false;
	poller->judged_version = NO_VERSION;
	pace_note_head(&poller->pace, now.height);
	worker_note_poll(poller->endpoint->id, now.height);
}

/* Its evidence no longer counts. */
void
forget_status(Poller *poller)
{
	poller->was_tried = true;
	poller->status.head = NULL;
	worker_note_agreement(poller->endpoint->id, false);
}
