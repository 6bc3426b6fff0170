/*
 * report.h
 *	  Turn what a statement has written into records, or refuse it.
 */
#ifndef REORG_WATCH_REPORT_H
#define REORG_WATCH_REPORT_H

#include "watch/writes.h"

extern void report_writes(int64 guard_id, WriteEvent event, int from_depth);
extern void report_unknown_writes(const Guard *guard, bool may_have_removed);

#endif
