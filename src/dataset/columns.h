/*
 * columns.h
 *	  The columns of an event table.
 */
#ifndef REORG_DATASET_COLUMNS_H
#define REORG_DATASET_COLUMNS_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

/* The columns that every kind begins with. */
enum
{
	COLUMN_BLOCK_NUMBER,
	COLUMN_BLOCK_HASH,
	COLUMN_BLOCK_TIME,
	BLOCK_COLUMNS
};

#define NO_COLUMN (-1)
#define UNDECODED "undecoded"

typedef struct Columns
{
	List *names;
	List *types;		 /* OIDs */
	Bitmapset *required; /* the places of those that are never NULL */
	List *key;			 /* the places of the primary key's, in its order */
	List *looked_up;	 /* those of a second index, if it has one */
} Columns;

extern Oid type_of_hashes(bool binary_hashes);
extern Columns block_columns(bool binary_hashes);
extern void columns_add(Columns *columns, const char *name, Oid type, bool is_required);
extern int column_place(List *names, const char *name);
extern List *written_columns(int64 guard_id);
extern char *as_identifier(const char *name);
extern List *create_table_sql(const char *table, Columns columns);

#endif
