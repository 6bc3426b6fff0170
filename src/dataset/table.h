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

#define NO_RELOAD INT64CONST(0)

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
	Placement source; /* of its calls */
	Oid watch;
	int64 revision;
	int64 start_height;	 /* NO_HEIGHT until the node's head is known */
	char *wanted_loader; /* the table has another while it catches up */
	bool is_factory;
} Listing;

typedef struct EventTable EventTable;

/* Within a block, triggers see the kinds in this order, and logs last. */
#define PLACES_OF_A_KIND (1 << 24)
#define PLACE_OF_CALLS (-4 * PLACES_OF_A_KIND)
#define PLACE_OF_BLOCK (-3 * PLACES_OF_A_KIND)
#define PLACE_OF_TRANSACTIONS (-2 * PLACES_OF_A_KIND)
#define PLACE_OF_TRANSFERS (-PLACES_OF_A_KIND)

/* A row that is yet to be made. */
typedef struct Row
{
	EventTable *table;
	const FetchedBlock *block;
	const void *item; /* what in the block it is made from */
	int64 number;	  /* its kind's to use */
	int place;		  /* among the rows of its block, in any table */
	bool is_stranger; /* the table no longer asks for it, and may have it from before */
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
	const char *settings; /* that can be altered, each between commas */

	/* Set the table's columns and its own state. Raises an error for a bad spec. */
	void (*read)(EventTable *table, Jsonb *spec);

	/* Add what it needs of each block. */
	List *(*declare)(const EventTable *table, List *needs, const void *owner);

	/*
	 * Add a block's rows, in order. Returns how many items looked like its own, and were
	 * not.
	 */
	int (*emit)(EventTable *table, const FetchedBlock *block, Rows *rows);

	/* Set the columns that follow those of the block. */
	void (*fill)(const Row *row, bool binary_hashes, Datum *values, bool *isnull);

	/* Whether it has all of a block, wanted or not. NULL if it always has. */
	bool (*has_all)(const FetchedBlock *block);

	/* Add the readings that these blocks need, all lower ones being written. Or NULL. */
	void (*discover)(EventTable *table, List *blocks, int64 from);

	/* Remove what these rows replace at other heights, before they are reloaded. Or NULL.
	 */
	void (*make_way)(const EventTable *table, Rows rows);

	bool is_for_bitcoin;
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
	int factory_column;	  /* its place; NO_COLUMN if there is none */
	List *factory_path;	  /* the fields that lead to the children, within that column */
	AddressSet *children; /* so far */
	int64 children_below; /* all that were created lower are known */
	EventTable *inner_factory; /* its factory, if both are loaded together */

	/* With a watch list. */
	AddressSet *list;
	bool is_list_of_history; /* it has only the entries whose history a reload is for */
	List *watch_on;			 /* the places of those columns */

	/* With a source. If that is not loaded together with it, it has a copy. */
	EventTable *source;
	bool has_own_source;

	bool is_behind;	   /* its loader has passed the blocks that it is given */
	bool has_narrowed; /* so it may have rows that it no longer asks for */
	bool takes_all;	   /* such rows are to be made too */
	int filled_from;  /* the first column that may have been added since rows were loaded */
	bool has_skipped; /* any item, since this was last cleared */
	char *insert_sql;
	SPIPlanPtr insert_plan;
};

extern const Dataset events_dataset;
extern const Dataset blocks_dataset;
extern const Dataset transactions_dataset;
extern const Dataset transfers_dataset;
extern const Dataset calls_dataset;
extern const Dataset outputs_dataset;

extern bool chain_can_load_events(const FollowSettings *settings);
extern List *listings_read(int64 chain_id);
extern bool listings_equal(const Listing *one, const Listing *other);
extern const Dataset *dataset_of_kind(const char *kind);
extern EventTable *table_read(int64 chain_id, const Listing *listing, List *older_tables,
							  int64 reload_id);
extern EventTable *table_describe(Oid relid);
extern const Dataset *dataset_watching(int64 chain_id, int64 guard_id, Oid list);
extern EventTable *root_source(EventTable *table);
extern bool table_discovers(const EventTable *table);
extern void table_discover(EventTable *table, List *blocks, int64 from);
extern List *declare_wish(const EventTable *table, List *needs, const void *owner);
extern bool block_has(const EventTable *table, const FetchedBlock *block, int parts);
extern Datum hex_or_bytes(const EventTable *table, const uint8 *bytes, size_t length,
						  bool binary_hashes);
extern void fill_number(Word word, Datum *value, bool *isnull);
extern void fill_address(Word word, bool binary_hashes, Datum *value, bool *isnull);
extern const char *key_column_name(const EventTable *table, int place);
extern void table_close_plan(EventTable *table);
extern void rows_add(Rows *rows, Row row);
extern void row_fill(const Row *row, const Row *previous, bool binary_hashes, Datum *values,
					 bool *isnull);
extern bool statement_has_room(void);

#endif
