/*
 * step.h
 *	  What every step of a poll can do: ask, fail, lock the chain, and raise its marks.
 */
#ifndef REORG_FOLLOW_STEP_H
#define REORG_FOLLOW_STEP_H

#include "follow/follower.h"

/* A node must hold a doubtful head this long: it may be one of several behind a proxy. */
#define STEADY_POLLS 3
#define STEADY_MS 2000

#define SYNCING_AND_DIFFERENT "the node is syncing, and differs from the recorded chain"

/* One step's view of things. */
typedef struct Step
{
	Follower *follower;
	Chain *chain;
	Header *tip;
	const char *problem;
	bool backfilled;
} Step;

extern StepResult step_fail(Step *step, const char *problem);
extern StepResult fail_to_link(Step *step);
extern StepResult wait_for_node(Step *step, const char *how);
extern StepResult ask_heights(Step *step, FollowStep purpose, int64 from, int64 to);
extern StepResult ask_below(Step *step, FollowStep purpose, const Header *header,
							int64 lowest);
extern bool lock_unmoved(Step *step);
extern bool tip_moved_since_asking(const Step *step);
extern bool header_is_canonical(const Chain *chain, const Header *header);
extern bool header_is_disproved(const Chain *chain, const Header *header);
extern void confirm_up_to(Step *step, int64 height);

#endif
