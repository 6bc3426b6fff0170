/*
 * conditions.h
 *	  The WHEN conditions of the triggers that watch a guarded table's rows.
 */
#ifndef REORG_WATCH_CONDITIONS_H
#define REORG_WATCH_CONDITIONS_H

extern bool row_is_changing_partition(int64 guard_id);

#endif
