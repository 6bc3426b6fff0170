/*
 * run.h
 *	  The runs of linked, ascending headers that pollers keep.
 */
#ifndef REORG_FOLLOW_RUN_H
#define REORG_FOLLOW_RUN_H

#include "follow/follower.h"

extern int run_place(List *run, int64 height);
extern Header *run_find(List *run, const Header *header);
extern void run_keep(List **run, int from, int to);
extern void run_clear(List **run);
extern void run_append(const Poller *poller, List **run, List *headers);
extern void run_prepend(const Poller *poller, List **run, List *headers);

#endif
