/*
 * guard.h
 *	  A guarded table, as one chain sees it.
 */
#ifndef REORG_CATALOG_GUARD_H
#define REORG_CATALOG_GUARD_H

#include "commands/trigger.h"

#include "catalog/chain.h"

#define NO_GUARD INT64CONST(-1)
#define NO_LOADER INT64CONST(-1)
#define NOT_HELD PG_INT64_MAX

typedef enum GuardKind
{
	GUARD_ROWS = 'r',
	GUARD_HEADERS = 'h',
	GUARD_STATE = 's'
} GuardKind;

typedef struct Guard
{
	Chain *chain; /* NULL if it has been dropped */
	int64 id;
	int64 chain_id;
	int64 loader_id;
	Oid relid;
	Oid older_view; /* as 1.0 and 1.1 stored it */
	bool active;
	GuardKind kind;
	bool restore;
	int64 verified_height; /* the sweep has seen every row up to here */

	/*
	 * The chain's released height at that sweep. A reorg that lowers the chain's lowers
	 * verified_height as far, so the lower of these two is always released.
	 */
	int64 released_height;
	int64 suspect_span; /* the length of its longest suspect range; 0 if it has none */
	int64 undo_height;
	int64 held_from; /* a reorg has yet to take its rows from here up; or NOT_HELD */
	char *height_column;
	char *hash_column; /* NULL in a hashless table */
	char *chain_column;
	char *chain_value;
	char *parent_column;
	char *work_column;
	char *time_column;
	char *canonical_column;
	char *last_error;
	int error_code;
	int64 via_id;	 /* then its height and hash are named as guard_sql() gives them */
	bool is_doubted; /* its hashes match no header, so the sweep leaves it alone */

	/* Set by guards_in_delete_order(). */
	bool is_for_retraction;
	List *parents; /* the other guards that its foreign keys lead to */
	List *cycle;   /* the guards, itself too, on a path of them that leads back to it */
} Guard;

extern Guard *guard_find(int64 id, Snapshot snapshot);
extern List *parents_of(Oid relid);
extern bool guard_covers(const Guard *guard, Oid relid);
extern Guard *guard_read(int64 id, Snapshot snapshot);
extern Chain *guard_load_chain(Guard *guard, Snapshot snapshot);
extern Guard *guard_by_id(int64 id, Snapshot snapshot);
extern Guard *guard_of_trigger(const TriggerData *trigger, GuardKind kind);
extern List *guard_list(Chain *chain);
extern Guard *guard_among(List *guards, int64 id);
extern char *guard_table_name(const Guard *guard);
extern Oid guard_view(const Guard *guard);
extern void guard_save(const Guard *guard);
extern void guards_unverify(List *guards, int64 height);
extern void guards_require_fresh(Oid relid);

/* It is a state table that no loader writes. */
static inline bool
guard_is_aggregate(const Guard *guard)
{
	return guard->kind == GUARD_STATE && guard->active && guard->loader_id == NO_LOADER;
}

#endif
