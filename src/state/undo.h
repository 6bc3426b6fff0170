/*
 * undo.h
 *	  Take a state table back through its undo log.
 */
#ifndef REORG_STATE_UNDO_H
#define REORG_STATE_UNDO_H

#include "base/query.h"
#include "catalog/guard.h"

/*
 * The point to which a reader takes a state table back: before the listed batches, or else
 * to a cut, or else to the released height.
 */
typedef struct Moment
{
	int64 guard_id;
	bool is_listed;
	Int64List batches;
	int64 cut_id; /* or NO_CUT */
} Moment;

#define NO_CUT INT64CONST(-1)

extern Moment moment_args(FunctionCallInfo fcinfo, int guard_arg);
extern Oid moment_view(const Moment *moment, const Guard *guard);
extern Int64List batches_since(const Moment *moment, const Guard *guard);

extern bool undo_has_batch(const Guard *guard, int64 batch_id);
extern void undo_batches(const Guard *guard, Int64List batches);
extern void undo_finish(const Guard *guard, int64 undo_batch, int64 position,
						int64 reorg_id);

#endif
