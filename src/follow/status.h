/*
 * status.h
 *	  Ask an endpoint for its head, and for the rest of its status when that can have
 *	  changed.
 */
#ifndef REORG_FOLLOW_STATUS_H
#define REORG_FOLLOW_STATUS_H

#include "follow/follower.h"

extern void ask_status(Scout *scout);
extern bool status_is_enough(Scout *scout);
extern void keep_status(Scout *scout, const Header *tip);
extern void forget_status(Scout *scout);

#endif
