/*
 * level.c
 *	  What endpoints that agree with lineage give: marks, identity and the heartbeat.
 */
#include "postgres.h"

#include "follow/level.h"

#include "base/query.h"
#include "catalog/heartbeat.h"
#include "follow/quorum.h"

/* A mark never moves back, so it counts only as far as lineage is the endpoint's chain. */
static int64
mark_height(const Step *step, const Header *mark, int64 stored)
{
	const Poller *poller = step->poller;
	const Header *head = poller->status.head;
	int64 shared;

	if (mark == NULL || mark->height > head->height)
		return NO_HEIGHT;
	if (mark->height <= stored || header_is_canonical(step->chain, mark))
		return mark->height;
	if (header_is_disproved(step->chain, mark))
		return NO_HEIGHT;

	if (header_is_canonical(step->chain, head))
		return mark->height;
	if (!step->holds_tip)
		return NO_HEIGHT;

	/* A batch that stops short of the head may end on a stale fork. */
	shared = tip_height(step->chain);
	if (poller->branch == NIL || !same_block(llast(poller->branch), head))
		shared -= STARTING_DEPTH;
	return Max(Min(mark->height, shared), NO_HEIGHT);
}

void
raise_marks(Step *step)
{
	Poller *poller = step->poller;
	Int64List all_safe = {0};
	Int64List all_finalized = {0};
	int64 safe;
	int64 finalized;
	ListCell *cell;

	poller->safe_height = mark_height(step, poller->status.safe, step->chain->safe_height);
	poller->finalized_height =
		mark_height(step, poller->status.finalized, step->chain->finalized_recorded);
	foreach (cell, step->follower->pollers)
	{
		int64s_append(&all_safe, ((Poller *) lfirst(cell))->safe_height);
		int64s_append(&all_finalized, ((Poller *) lfirst(cell))->finalized_height);
	}
	safe = quorum_reaches(step->follower, all_safe, NO_HEIGHT);
	finalized = quorum_reaches(step->follower, all_finalized, NO_HEIGHT);

	if ((safe > step->chain->safe_height || finalized > step->chain->finalized_recorded) &&
		(step->chain->held != NULL || lock_unmoved(step)))
		chain_raise_finality(step->chain, safe, finalized, tip_height(step->chain));
}

/* From now on an endpoint must name this network. */
void
store_network(Step *step)
{
	FollowSettings *settings = step->settings;
	const char *network = agreed_network(step->follower);

	if (network == NULL || (settings->network != NULL && !step->follower->has_rolled_back))
		return;
	private_run("UPDATE reorg_guard.follower SET network = $3 WHERE chain_id = $1 AND "
				"revision = $2 AND network IS NULL",
				SQL_ARGS(int64_arg(settings->chain_id), int64_arg(settings->revision),
						 string_arg(network)),
				NULL, NULL);
	step->follower->has_rolled_back = false;
	if (settings->network == NULL)
		settings->network = MemoryContextStrdup(step->follower->context, network);
}

static void
store_genesis(Step *step, const bytea *key)
{
	FollowSettings *settings = step->settings;

	private_run("UPDATE reorg_guard.follower SET genesis_key = $3"
				" WHERE chain_id = $1 AND revision = $2",
				SQL_ARGS(int64_arg(settings->chain_id), int64_arg(settings->revision),
						 pointer_arg(BYTEAOID, key)),
				NULL, NULL);
	settings->genesis_key = key_copy(key, step->follower->context);
}

/* The genesis block tells a node that has started again from one that is far behind. */
StepResult
learn_genesis(Step *step)
{
	Header *recorded;

	if (step->settings->genesis_key != NULL || step->poller->asked_genesis)
		return STEP_LEVEL;
	step->poller->asked_genesis = true;
	recorded = canonical_at(step->chain, 0);
	if (recorded == NULL)
		return ask_heights(step, STEP_LEARN_GENESIS, 0, 0);
	store_genesis(step, recorded->hash.key);
	return STEP_LEVEL;
}

StepResult
take_genesis(Step *step)
{
	Header *genesis = answered_header(step->poller);
	int count = 0;
	ListCell *cell;

	if (genesis == NULL)
		return STEP_LEVEL;
	step->poller->genesis_key = key_copy(genesis->hash.key, step->follower->context);
	foreach (cell, step->follower->pollers)
		count += keys_equal(((Poller *) lfirst(cell))->genesis_key, genesis->hash.key);
	if (count >= step->settings->quorum && step->settings->genesis_key == NULL)
		store_genesis(step, genesis->hash.key);
	return STEP_LEVEL;
}

/*
 * The chain keeps up while a quorum has our tip as its head, and none has a higher one.
 * Endpoints that lag or differ will do for as long as the tip moves. Called for a poller
 * that is on our chain.
 */
void
beat_if_level(Step *step, const Header *tip)
{
	Follower *follower = step->follower;
	int quorum = step->settings->quorum;
	bool has_moved = follower->beat_version != follower->tip_version;
	int level = 0;
	int higher = 0;
	ListCell *cell;

	foreach (cell, follower->pollers)
	{
		const Poller *poller = lfirst(cell);

		if (poller->status.head == NULL || !was_heard_lately(poller))
			continue;
		level +=
			same_block(poller->status.head, tip) && poller->heard_at >= follower->beat_at;
		higher += poller->status.head->height > tip->height &&
				  poller->trouble.kind != TROUBLE_OTHER_BRANCH;
	}
	if (has_moved ? higher < quorum || same_block(step->poller->status.head, tip)
				  : higher < quorum && level >= quorum)
	{
		heartbeat_send(step->chain->id);
		follower->beat_at = GetCurrentTimestamp();
		follower->beat_version = follower->tip_version;
	}
}
