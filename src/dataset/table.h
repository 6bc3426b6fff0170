/*
 * table.h
 *	  An event table, and what its kind knows about it.
 */
#ifndef REORG_DATASET_TABLE_H
#define REORG_DATASET_TABLE_H

#include "executor/spi.h"

#include "catalog/endpoint.h"
#include "catalog/guard.h"
#include "dataset/columns.h"
#include "fetch/needs.h"

/* Where a guard is now. The table and the loader are lacking if it is gone. */
typedef struct Placement
{
	int64 guard_id;
	Oid relid;
	int64 loader_id;
} Placement;

/* What is quick to read of a table. All else changes only with its revision. */
typedef struct Listing
{
	Placement table;
	Placement factory;
	int64 revision;
	int64 start_height;	 /* NO_HEIGHT until the node's head is known */
	char *wanted_loader; /* the table has another while it catches up */
	bool is_factory;
} Listing;

typedef struct EventTable EventTable;

/* A row that is yet to be made. */
typedef struct Row
{
	EventTable *table;
	const Block *block;
	const void *item; /* what in the block it is made from */
	int64 number;	  /* its kind's to use */
	int place;		  /* among the rows of its block, in any table */
} Row;

typedef struct Rows
{
	Row *rows;
	int count;
	int capacity;
} Rows;

/* A kind of event table. It knows nothing of ranges, endpoints or batches. */
typedef struct Dataset
{
	const char *kind;

	/* Set the table's columns and its own state. */
	void (*read)(EventTable *table, Jsonb *spec);

	/* Add what it needs of each block. */
	List *(*declare)(const EventTable *table, List *needs, const void *owner);

	/*
	 * Add a block's rows, in order. Returns how many items looked like its own, and were
	 * not.
	 */
	int (*emit)(EventTable *table, const Block *block, Rows *rows);

	/* Set the columns that follow those of the block. */
	void (*fill)(const Row *row, bool binary_hashes, Datum *values, bool *isnull);
} Dataset;

struct EventTable
{
	Listing listing;
	const Dataset *dataset;
	void *state; /* the dataset's */
	bool binary_hashes;
	Columns columns;
	List *written; /* what those are called now; NULL for each that was dropped */

	/* With a factory. */
	int factory_column;		   /* its place; NO_COLUMN if there is none */
	AddressSet *children;	   /* so far */
	int64 children_below;	   /* all that were created lower are known */
	EventTable *inner_factory; /* its factory, if both are loaded together */

	bool has_skipped; /* any item, since this was last cleared */
	char *insert_sql;
	SPIPlanPtr insert_plan;
};

extern const Dataset events_dataset;

extern bool chain_can_load_events(const FollowSettings *settings);
extern List *listings_read(int64 chain_id);
extern bool listings_equal(const Listing *one, const Listing *other);
extern EventTable *table_read(int64 chain_id, const Listing *listing, List *older_tables);
extern void table_close_plan(EventTable *table);
extern void rows_add(Rows *rows, Row row);
extern void row_fill(const Row *row, const Row *previous, bool binary_hashes, Datum *values,
					 bool *isnull);
extern bool statement_has_room(void);

#endif
