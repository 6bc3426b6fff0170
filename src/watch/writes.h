/*
 * writes.h
 *	  What the statements that are under way have done to guarded tables.
 */
#ifndef REORG_WATCH_WRITES_H
#define REORG_WATCH_WRITES_H

#include "catalog/guard.h"
#include "watch/places.h"

typedef enum WriteEvent
{
	ON_INSERT,
	ON_UPDATE,
	ON_DELETE,
	ON_MEMBERS_CHANGE /* TRUNCATE, or a partition that goes or comes */
} WriteEvent;

/* In the order in which they are reported. */
typedef enum Effect
{
	ROWS_HASHED, /* given this hash, where they had none */
	ROWS_DELETED,
	ROWS_MOVED,	  /* from here to another block, by an UPDATE */
	ROWS_LEFT,	  /* the chain's no more, by an UPDATE of their flag or their chain */
	ROWS_UPDATED, /* and still in their place */
	ROWS_ARRIVED, /* here, by an UPDATE */
	ROWS_INSERTED,
	ROWS_ATTACHED, /* noted only so that they can make up for rows that went */
	EFFECTS
} Effect;

typedef struct Writes
{
	MemoryContext context;
	int64 guard_id;
	Guard *guard; /* without its chain */
	WriteEvent event;
	SubTransactionId subtransaction;
	int depth; /* of triggers */
	CommandId command;

	/* Of a place's columns. */
	int ncolumns;
	Oid types[INDEX_MAX_KEYS];

	PlaceSet places[EFFECTS];

	bool takes_all; /* whatever can still be read */

	/* Of deletes. */
	bool has_inserts; /* the same command's, which are reported after these */
	Oid last_member;  /* where the last row was, if the table is partitioned */
	ItemPointerData last_row;
	CommandId last_command; /* a cascade runs many before any is reported */
	bool has_successor;		/* a row has been inserted since */
} Writes;

/* What this transaction has done to a guard's rows, even if that was rolled back. */
typedef struct Removed
{
	int64 guard_id;
	CommandId command; /* the last that deleted or updated any */
	bool left_holes;
} Removed;

/* Changes whenever a Writes comes or goes. */
extern uint64 writes_epoch;

extern void writes_init(void);
extern Writes *writes_find(int64 guard_id, WriteEvent event, int depth);
extern Writes *deletes_beside(const Writes *inserts);
extern Writes *writes_begin(int64 guard_id, WriteEvent event);
extern Writes *writes_take(int64 guard_id, WriteEvent event, int from_depth);
extern void writes_free(Writes *writes);
extern const Guard *guard_being_written(int64 guard_id);
extern Removed *removed_from(int64 guard_id);

extern void retraction_begin(List *relids);
extern void retraction_end(void);
extern bool retraction_is_under_way(void);

#endif
