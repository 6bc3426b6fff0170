/*
 * step.h
 *	  What every step of a poll can do: ask, fail, and look at lineage.
 */
#ifndef REORG_FOLLOW_STEP_H
#define REORG_FOLLOW_STEP_H

#include "follow/follower.h"

/* With no start_height, begin deep enough for the first reorg to find its fork. */
#define STARTING_DEPTH 128

/* One step's view of things. */
typedef struct Step
{
	Poller *poller;
	Follower *follower;
	FollowSettings *settings;
	Chain *chain;
	Header *tip; /* before the step */

	Trouble trouble;
	bool holds_tip; /* the endpoint is known to have the tip, as it is after the step */
	bool made_progress;
} Step;

extern StepResult step_wait(Step *step, TroubleKind kind, const char *text);
extern StepResult step_fail(Step *step, TroubleKind kind, const char *text);
extern Trouble trouble_of(TroubleKind kind, const char *text);
extern const char *answer_failure(const Poller *poller);
extern Header *answered_header(const Poller *poller);
extern StepResult ask_heights(Step *step, FollowStep purpose, int64 from, int64 to);
extern bool ask_for_hash(Step *step, FollowStep purpose, BlockHash hash);
extern bool lock_unmoved(Step *step);
extern bool same_block(const Header *one, const Header *other);
extern bool is_parent_of(const Header *parent, const Header *child);
extern HeaderStatus recorded_status(const Chain *chain, const Header *header);
extern bool header_is_canonical(const Chain *chain, const Header *header);
extern bool header_is_disproved(const Chain *chain, const Header *header);
extern bool is_passed(const Step *step, int64 low, int64 high);
extern void streak_goes_on(Streak *streak);
extern bool streak_is_steady(const Streak *streak);

#endif
