/*
 * factory.h
 *	  The contracts that a factory has created.
 */
#ifndef REORG_EVENTS_FACTORY_H
#define REORG_EVENTS_FACTORY_H

#include "events/logs.h"

extern void keep_new_children(List *feeds, int64 from, int64 to);
extern void read_children(Feed *feed, int64 below);
extern void forget_children(Feed *feed, int64 from);
extern void take_new_children(List *feeds, List *logs);

#endif
