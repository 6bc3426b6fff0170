/*
 * chain.h
 *	  A chain's settings, its lock and its released height.
 */
#ifndef REORG_CATALOG_CHAIN_H
#define REORG_CATALOG_CHAIN_H

#include "base/store.h"

typedef enum RetractionMode
{
	RETRACT_IMMEDIATE,
	RETRACT_DEFERRED,
	RETRACT_OFF
} RetractionMode;

typedef enum ReleaseOn
{
	RELEASE_ON_LAG,
	RELEASE_ON_SAFE,
	RELEASE_ON_FINALIZED
} ReleaseOn;

/* These letters are stored. */
typedef enum HaltCause
{
	HALT_NONE = 0,
	HALT_NO_ANCESTOR = 'a',
	HALT_FINALIZED = 'f',
	HALT_MAX_DEPTH = 'd',
	HALT_UNDO_LOG = 'u'
} HaltCause;

/* Why a branch was refused. */
typedef struct Halt
{
	HaltCause cause;
	const char *reason;
} Halt;

/* What this transaction remembers of a chain that it has locked. */
typedef struct HeldChain
{
	int64 id;
	char *name;
	ItemPointerData tid;
	int64 tip_ceiling; /* no canonical header is higher */
} HeldChain;

typedef struct Chain
{
	Snapshot snapshot; /* for everything that is read through this struct */
	HeldChain *held;   /* NULL unless we hold its lock */
	ItemPointerData tid;
	int64 id;
	char *name;
	int lag;
	RetractionMode retraction;
	bool heaviest;
	int max_depth;
	int max_drop;
	int64 dropped_from; /* the tip before shorter branches lowered it */
	int64 dropped_to;	/* and where they left it */
	ReleaseOn release_on;
	int64 keep_blocks;

	/* chain_save() writes these */
	int64 released_floor;
	int64 released_peak;
	int64 safe_height;
	int64 finalized_height;
	int64 finalized_recorded; /* the highest of those marks that was not above the tip */
	bool waiting;
	bytea *halted_key;
	Halt halt;
	int64 backfilled_below;
	int64 sparse_below;
} Chain;

extern void chain_init(void);
extern Chain *chain_by_name(const char *name, Snapshot snapshot);
extern Chain *chain_read_again(Chain *chain);
extern Chain *chain_by_id(int64 id, Snapshot snapshot);
extern List *chain_list(const char *name, Snapshot snapshot);
extern Chain *chain_lock(const char *name);
extern Chain *chain_lock_by_id(int64 id);
extern void chain_save(Chain *chain);
extern void chain_note_low_rival(Chain *chain, const bytea *key, int64 tip_height);
extern void chain_note_break(Chain *chain, int64 height);
extern int64 chain_released(const Chain *chain, int64 tip_height);
extern bool chain_is_followed(const Chain *chain);
extern void chain_raise_finality(Chain *chain, int64 safe, int64 finalized,
								 int64 tip_height);

#endif
