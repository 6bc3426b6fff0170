/*
 * quorum.c
 *	  What enough of a chain's endpoints have shown.
 *
 * A header counts once "quorum" endpoints have each shown its height, hash and parent.
 * Hashes are not recomputed, so a true hash says nothing for the headers that a node
 * gives under it. Nothing here reads or writes lineage.
 */
#include "postgres.h"

#include "follow/quorum.h"

#include "follow/run.h"
#include "follow/step.h"
#include "lineage/work.h"

/* Until then, an endpoint that is preferred may just not have answered yet. */
bool
follower_has_heard_all(const Follower *follower)
{
	ListCell *cell;

	foreach (cell, follower->pollers)
		if (!((Poller *) lfirst(cell))->was_tried)
			return TimestampDifferenceExceeds(follower->loaded_at, GetCurrentTimestamp(),
											  STEADY_MS);
	return true;
}

/* Whether it has given a head within the chain's patience, even if it fails now. */
bool
was_heard_lately(const Poller *poller)
{
	const FollowSettings *settings = poller->follower->settings;

	return poller->heard_height != NO_HEIGHT &&
		   TimestampDifferenceMilliseconds(poller->heard_at, GetCurrentTimestamp()) <=
			   settings->patience_ms + settings->poll_ms;
}

bool
has_left_our_tip(const Poller *poller)
{
	return poller->status.head != NULL &&
		   poller->judged_version == poller->follower->tip_version;
}

/* The endpoint's own copy of a header that it has shown, or NULL. */
static Header *
as_shown_by(const Poller *poller, const Header *header)
{
	Header *found = run_find(poller->branch, header);

	if (poller->status.head == NULL)
		return NULL;
	return found ? found : run_find(poller->history, header);
}

static bool
same_details(const Header *one, const Header *other)
{
	return strcmp(one->hash.text, other->hash.text) == 0 &&
		   one->has_time == other->has_time &&
		   (!one->has_time || one->time == other->time) &&
		   (one->work && other->work ? work_compare(one->work, other->work) == 0
									 : one->work == other->work);
}

static int
count_same_details(Header **copies, int count, const Header *header)
{
	int same = 0;

	for (int i = 0; i < count; i++)
		same += copies[i] == header || same_details(copies[i], header);
	return same;
}

/*
 * A copy to record, with its time and work if those have a quorum too. NULL with no quorum.
 */
static Header *
agreed_header(const Follower *follower, const Header *header, bool against_tip,
			  Header **copies)
{
	int quorum = follower->settings->quorum;
	Header *agreed = NULL;
	int count = 0;
	ListCell *cell;

	foreach (cell, follower->pollers)
		if (!against_tip || has_left_our_tip(lfirst(cell)))
		{
			Header *copy = as_shown_by(lfirst(cell), header);

			if (copy != NULL)
				copies[count++] = copy;
		}
	if (count < quorum)
		return NULL;

	for (int i = 0; i < count && agreed == NULL; i++)
		if (count_same_details(copies, count, copies[i]) >= quorum)
			agreed = header_copy(copies[i]);
	if (agreed == NULL)
	{
		agreed = header_copy(header);
		agreed->has_time = false;
		agreed->work = NULL;
	}
	agreed->parent_height = NO_HEIGHT;
	return agreed;
}

/* Copies of as much of a run as a quorum has shown, ascending. */
List *
agreed_run(const Follower *follower, List *run, int rules)
{
	Header **copies = palloc(list_length(follower->pollers) * sizeof(Header *));
	List *agreed = NIL;

	for (int i = 0; i < list_length(run); i++)
	{
		int place = rules & AGREE_FROM_TOP ? list_length(run) - 1 - i : i;
		Header *header = agreed_header(follower, list_nth(run, place),
									   rules & AGREE_AGAINST_TIP, copies);

		if (header != NULL)
			agreed =
				rules & AGREE_FROM_TOP ? lcons(header, agreed) : lappend(agreed, header);
		else if (agreed != NIL || !(rules & AGREE_ANYWHERE))
			break;
	}
	return agreed;
}

/*
 * Where the quorum is no majority, ours and a rival can each have one. The higher wins, and
 * of two that are as high, that of the preferred endpoint.
 */
bool
is_outranked(const Follower *follower, const Header *head)
{
	bool has_backer = false;
	int opponents = 0;
	ListCell *cell;

	foreach (cell, follower->pollers)
	{
		const Poller *poller = lfirst(cell);

		if (same_block(poller->status.head, head) || as_shown_by(poller, head) != NULL)
			has_backer = true;
		else if (was_heard_lately(poller))
			opponents +=
				poller->held_height > head->height ||
				(poller->held_height == head->height && poller->status.head && !has_backer);
	}
	return opponents >= follower->settings->quorum;
}

/* The highest value that a quorum reaches, or "otherwise" if there are too few. */
int64
quorum_reaches(const Follower *follower, Int64List values, int64 otherwise)
{
	int64 best = otherwise;
	bool found = false;

	for (int i = 0; i < values.count; i++)
	{
		int reaching = 0;

		for (int j = 0; j < values.count; j++)
			reaching += values.items[j] >= values.items[i];
		if (reaching >= follower->settings->quorum && (!found || values.items[i] > best))
		{
			best = values.items[i];
			found = true;
		}
	}
	return best;
}

/*
 * The network of the first endpoint that has a quorum for it, until one is stored. Or NULL.
 */
const char *
agreed_network(const Follower *follower)
{
	ListCell *outer;
	ListCell *inner;

	if (follower->settings->network != NULL)
		return follower->settings->network;
	foreach (outer, follower->pollers)
	{
		const char *network = ((Poller *) lfirst(outer))->status.network;
		int count = 0;

		if (((Poller *) lfirst(outer))->is_stranger)
			continue;
		foreach (inner, follower->pollers)
		{
			const char *other = ((Poller *) lfirst(inner))->status.network;

			count += network != NULL && other != NULL && strcmp(network, other) == 0;
		}
		if (count >= follower->settings->quorum)
			return network;
	}
	return NULL;
}
