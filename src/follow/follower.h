/*
 * follower.h
 *	  What the worker knows of one followed chain, and of each of its endpoints.
 *
 * Each endpoint has a poller, with one question out at a time. A poll goes from IDLE to
 * STATUS, which gives the node's head. Then, until the node is level with our tip:
 *
 *	its head is above what we know			UP, until the head is reached
 *	a new header's parent is unknown		DOWN or ANCESTRY, until it links to ours
 *	that search meets a gap or no answer	UNDER_GAP, GAP_GENESIS
 *	it is below our tip, or beside it		AT_OUR_TIP, OUR_TIP, CHECK_GENESIS
 *
 * A poller that is level may fill in history: LEARN_GENESIS once, then HISTORY,
 * HISTORY_PARENT, UNDER_BREAK or LONE_HEADER. A failure in any step leads back to IDLE.
 */
#ifndef REORG_FOLLOW_FOLLOWER_H
#define REORG_FOLLOW_FOLLOWER_H

#include "follow/pace.h"
#include "node/back_off.h"
#include "node/client.h"

/*
 * What an endpoint says must hold this long to count: it may be several nodes behind a
 * proxy.
 */
#define STEADY_POLLS 3
#define STEADY_MS 2000

#define NO_VERSION (-1)
#define TROUBLE_BYTES 600

/* What the question that is out was asked for. */
typedef enum FollowStep
{
	STEP_IDLE,
	STEP_STATUS,
	STEP_UP,
	STEP_DOWN,
	STEP_ANCESTRY,
	STEP_UNDER_GAP,
	STEP_GAP_GENESIS,
	STEP_AT_OUR_TIP,
	STEP_OUR_TIP,
	STEP_CHECK_GENESIS,
	STEP_LEARN_GENESIS,
	STEP_HISTORY,
	STEP_HISTORY_PARENT,
	STEP_UNDER_BREAK,
	STEP_LONE_HEADER
} FollowStep;

static inline bool
step_is_about_history(FollowStep step)
{
	return step >= STEP_LEARN_GENESIS;
}

/* What to do after a step. */
typedef enum StepResult
{
	STEP_ASKED,
	STEP_POLL_NOW,
	STEP_LEVEL, /* nothing more to do in this poll */
	STEP_FAILED
} StepResult;

/* schema/health/following.sql chooses its advice by these. */
typedef enum TroubleKind
{
	TROUBLE_NONE,
	TROUBLE_FAILING,
	TROUBLE_BEHIND,
	TROUBLE_OTHER_BRANCH,
	TROUBLE_OTHER_NETWORK,
	TROUBLE_UNSERVED,
	TROUBLE_BROKEN_LINK,
	TROUBLE_HISTORY
} TroubleKind;

typedef struct Trouble
{
	TroubleKind kind;
	int64 height; /* for reorg_pass_gap(), where that would help */
	char text[TROUBLE_BYTES];
} Trouble;

/* For how long something has held in every poll. */
typedef struct Streak
{
	int polls;
	TimestampTz since;
} Streak;

typedef struct PollMoment
{
	int64 poll;
	TimestampTz time;
	int64 height; /* of the endpoint's head */
} PollMoment;

typedef struct Follower Follower;

/* A poller finds out what one endpoint has. Its runs of headers are linked, and ascend. */
typedef struct Poller
{
	Follower *follower;
	const Endpoint *endpoint;
	NodeClient node;
	NodeClient ahead; /* while catching up, it has the batch after that one under way */

	FollowStep step;
	FollowStep paused; /* to go on with at next_poll, or STEP_IDLE */
	TimestampTz next_poll;
	TimestampTz poll_began;
	int64 poll_version; /* of our tip, then */
	BackOff back_off;
	bool was_held_up; /* since it was last level, so loaders leave it the endpoint */
	bool is_retry;	  /* the last poll was cut short with nothing done */
	bool was_tried;

	/* Its last status. The head is NULL if that failed, or was of another network. */
	MemoryContext status_context;
	NodeStatus status;
	TimestampTz heard_at;
	int64 heard_height;
	Pace pace;
	int64 polls;
	PollMoment full_status_at;
	PollMoment marks_at;
	bool wants_full_status;
	bool says_syncing; /* or that it is not; it has, at some time */

	/* What it has and lineage lacks, from where the two part. */
	List *branch;
	bool branch_has_slid; /* its start is recorded off the chain, and was dropped */
	bool ancestry_checked;
	int64 denied_height;  /* of a recorded header under a gap, which it does not have */
	Trouble walk_failure; /* by height, while the same header is asked for by hash */

	/* Whether to believe it against our tip. */
	Streak denial;
	int64 denial_version;
	TimestampTz denial_began;
	bool is_sure;		  /* in this poll */
	int64 judged_version; /* the tip that it is sure to have left, or NO_VERSION */
	Streak lag;
	int64 lacked_height;

	/* How far lineage is known to be its chain, and its marks up to there. */
	int64 held_height;
	int64 held_version; /* the last tip that it was seen to have */
	int64 safe_height;
	int64 finalized_height;
	bool is_stranger; /* it was last seen to share nothing */

	/* Older headers. */
	bool asked_genesis;
	List *history;
	int64 history_top; /* the height of the recorded header that they are under */
	Streak history_failures;
	Int64List given_up; /* such heights, which were passed and cannot be mended */
	TimestampTz next_look;
	bytea *genesis_key;

	Trouble trouble;
	Trouble history_trouble;
	Trouble saved_trouble;
	bool trouble_is_known;
	bool trouble_was_saved;
} Poller;

struct Follower
{
	MemoryContext context;
	Oid table; /* ids start again if the extension is dropped and created */
	FollowSettings *settings;
	List *pollers; /* in order of preference */
	TimestampTz loaded_at;
	bool has_rolled_back; /* and so may have taken back the storing of its network */

	bytea *tip_key;
	int64 tip_version; /* rises whenever the tip is found to have moved */
	int64 beat_version;
	TimestampTz beat_at;
};

#endif
