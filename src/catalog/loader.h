/*
 * loader.h
 *	  Named loaders: their positions, and the batches that led there.
 */
#ifndef REORG_CATALOG_LOADER_H
#define REORG_CATALOG_LOADER_H

#include "base/query.h"
#include "catalog/guard.h"
#include "catalog/header.h"

/*
 * A node that lags answers a range with silence. So this near the tip, events are asked for
 * by the hashes of recorded headers. Lower down, their loader records the few that it
 * needs.
 */
#define NEAR_THE_TIP 128

typedef struct Loader
{
	const Chain *chain;
	ItemPointerData tid;
	TransactionId version; /* of its row, which whatever sends it back or holds it writes */
	int64 id;
	char *name;
	bool loads_events;
	int64 first_height;
	bool is_busy;	  /* we could not lock it, so it may have gone on from its position */
	int64 position;	  /* the end of what its tables have */
	int64 held_from;  /* a reorg has yet to send it back to here; or NOT_HELD */
	int64 target;	  /* where a rewind will leave it */
	int64 undo_batch; /* holds what that rewind does to its state tables */
} Loader;

typedef struct Batch
{
	int64 id;
	int64 from_height;
	int64 to_height;
	bool logged;
	bool is_empty; /* the worker wrote nothing in it, so it can be split anywhere */
} Batch;

extern Loader *loader_by_name(const Chain *chain, const char *name);
extern Loader *loader_find(const Chain *chain, const char *name);
extern Loader *loader_peek(const Chain *chain, const char *name);
extern Loader *loader_peek_again(Loader *before);
extern List *loaders_peek(const Chain *chain);
extern Loader *loader_find_position(Loader *loader, int64 guess);
extern List *loader_list(const Chain *chain);
extern Loader *loader_in(List *loaders, const Chain *chain, const char *name);
extern Loader *loader_by_id(const Chain *chain, int64 id);
extern int64 lowest_header_needed(const Chain *chain);
extern Batch *batch_reaching(const Loader *loader, int64 height);
extern bool batches_above_target(const Loader *loader, Int64List *ids);
extern int64 batch_insert(const Loader *loader, Batch batch, const bytea *to_key,
						  bool undone);
extern bool batch_extend_empty(const Loader *loader, int64 to, const bytea *to_key);
extern int64 batch_for_undo(const Loader *loader);
extern void loader_move_back(Loader *loader);

/* What it is to load next. */
static inline int64
resume_height(const Loader *loader)
{
	return Min(loader->position, loader->held_from);
}

#endif
