/*
 * poll.h
 *	  Keep one chain's lineage level with its node.
 */
#ifndef REORG_FOLLOW_POLL_H
#define REORG_FOLLOW_POLL_H

#include "follow/follower.h"

extern void follow_begin_poll(Follower *follower);
extern StepResult follow_take_answer(Follower *follower, Chain *chain,
									 const char **problem);

#endif
