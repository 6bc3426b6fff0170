/*
 * quorum.h
 *	  What enough of a chain's endpoints have shown.
 */
#ifndef REORG_FOLLOW_QUORUM_H
#define REORG_FOLLOW_QUORUM_H

#include "follow/follower.h"

/* Rules for agreed_run(). */
#define AGREE_FROM_TOP 0x01 /* and not from the run's lowest header */
#define AGREE_ANYWHERE 0x02 /* it may begin further in */
#define AGREE_AGAINST_TIP \
	0x04 /* only endpoints that are sure to have left our tip count \
		  */

extern bool follower_has_heard_all(const Follower *follower);
extern bool was_heard_lately(const Poller *poller);
extern bool has_left_our_tip(const Poller *poller);
extern List *agreed_run(const Follower *follower, List *run, int rules);
extern bool is_outranked(const Follower *follower, const Header *head);
extern int64 quorum_reaches(const Follower *follower, Int64List values, int64 otherwise);
extern const char *agreed_network(const Follower *follower);

#endif
