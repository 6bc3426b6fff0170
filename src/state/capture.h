/*
 * capture.h
 *	  The undo log of state tables.
 */
#ifndef REORG_STATE_CAPTURE_H
#define REORG_STATE_CAPTURE_H

#include "catalog/guard.h"

#define NO_BATCH INT64CONST(-1)

/* The columns of reorg_guard.undo. */
enum
{
	UNDO_GUARD_ID,
	UNDO_BATCH_ID,
	UNDO_ID,
	UNDO_COMMAND,
	UNDO_LAYOUT_ID,
	UNDO_ROW_COUNT,
	UNDO_EXISTED,
	UNDO_IMAGES
};

extern void capture_init(void);
extern void capture_open_batch(int64 loader_id, int64 batch_id, bool logged);
extern void capture_flush(void);
extern void capture_saved_rows(Guard *guard, const char *query);
extern uint64 capture_count(void);

#endif
