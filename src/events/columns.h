/*
 * columns.h
 *	  The columns of an event table.
 */
#ifndef REORG_EVENTS_COLUMNS_H
#define REORG_EVENTS_COLUMNS_H

#include "abi/abi.h"

/* The columns that every event table begins with. */
enum
{
	COLUMN_BLOCK_NUMBER,
	COLUMN_BLOCK_HASH,
	COLUMN_BLOCK_TIME,
	COLUMN_TRANSACTION_HASH,
	COLUMN_TRANSACTION_INDEX,
	COLUMN_LOG_INDEX,
	COLUMN_ADDRESS,
	LOG_COLUMNS
};

#define NO_COLUMN (-1)

typedef struct Columns
{
	List *names;
	List *types; /* OIDs */
} Columns;

extern int column_place(List *names, const char *name);
extern List *argument_columns(const AbiEvent *event);
extern Columns event_columns(const AbiEvent *event, bool binary_hashes);
extern List *written_columns(Oid relid);
extern char *create_table_sql(const char *table, Columns columns);

#endif
