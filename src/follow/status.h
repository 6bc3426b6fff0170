/*
 * status.h
 *	  Ask an endpoint for its head, and for the rest of its status when that can have
 *	  changed.
 */
#ifndef REORG_FOLLOW_STATUS_H
#define REORG_FOLLOW_STATUS_H

#include "follow/follower.h"

extern void ask_status(Poller *poller);
extern bool status_is_enough(Poller *poller);
extern void keep_status(Poller *poller, const Header *tip);
extern void forget_status(Poller *poller);

#endif
