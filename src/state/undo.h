/*
 * undo.h
 *	  Take a state table back through its undo log.
 */
#ifndef REORG_STATE_UNDO_H
#define REORG_STATE_UNDO_H

#include "base/query.h"
#include "catalog/guard.h"

extern bool undo_has_batch(const Guard *guard, int64 batch_id);
extern void undo_batches(const Guard *guard, Int64List batches);
extern void undo_finish(const Guard *guard, int64 undo_batch, int64 position,
						int64 reorg_id);

#endif
