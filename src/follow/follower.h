/*
 * follower.h
 *	  What the worker knows of one followed chain.
 */
#ifndef REORG_FOLLOW_FOLLOWER_H
#define REORG_FOLLOW_FOLLOWER_H

#include "node/client.h"

/* What the question that is out was asked for. */
typedef enum FollowStep
{
	STEP_IDLE,
	STEP_STATUS,
	STEP_CATCH_UP,
	STEP_ANCESTRY,
	STEP_WALK,
	STEP_OUR_TIP,
	STEP_BACKFILL
} FollowStep;

typedef enum Doubt
{
	DOUBT_NONE,
	DOUBT_BEHIND,
	DOUBT_OTHER_BRANCH
} Doubt;

typedef struct Follower
{
	MemoryContext context;
	int64 chain_id;
	int64 revision;
	Endpoint endpoint;
	int64 start_height;
	int64 poll_ms;
	Oid table; /* ids start again if the extension is dropped and created */
	bool use_finality;
	bool backfilled;
	char *network;

	NodeClient node;
	FollowStep step;
	FollowStep paused; /* to go on with at next_poll, or STEP_IDLE */
	TimestampTz next_poll;
	TimestampTz poll_began;
	bool is_retry; /* the last poll was cut short with nothing done */
	int failures;
	int ancestry_failures; /* in a row */
	char *last_error;
	bool error_is_unsaved;

	/* Of the poll under way. */
	MemoryContext poll_context;
	NodeStatus status;
	List *unlinked;		   /* headers to record downwards, once ancestry is checked */
	BlockHash needed;	   /* the next header of a walk or a backfill */
	bytea *tip_key_before; /* our tip before the node was asked; in "context" */
	bool made_progress;	   /* the last step recorded something */

	/* For how long the node's head has been below our tip, or one that we have left. */
	Doubt doubt;
	int doubtful_polls;
	TimestampTz doubtful_since;
} Follower;

/* What to do after a step. */
typedef enum StepResult
{
	STEP_ASKED,
	STEP_POLL_NOW,
	STEP_LEVEL, /* nothing more to do in this poll */
	STEP_FAILED
} StepResult;

#endif
