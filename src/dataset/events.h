/*
 * events.h
 *	  The kind of table that has a row for each log of one event.
 */
#ifndef REORG_DATASET_EVENTS_H
#define REORG_DATASET_EVENTS_H

#include "dataset/columns.h"
#include "fetch/needs.h"

/* After those of the block. Then comes one for each argument, and last "undecoded". */
enum
{
	COLUMN_TRANSACTION_HASH = BLOCK_COLUMNS,
	COLUMN_TRANSACTION_INDEX,
	COLUMN_LOG_INDEX,
	COLUMN_ADDRESS,
	LOG_COLUMNS
};

extern List *argument_columns(const AbiEvent *event);
extern List *watchable_columns(const AbiEvent *event);

#endif
