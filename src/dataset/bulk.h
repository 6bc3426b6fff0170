/*
 * bulk.h
 *	  Insert rows as COPY does, into a table that is as we made it.
 */
#ifndef REORG_DATASET_BULK_H
#define REORG_DATASET_BULK_H

#include "dataset/table.h"

extern int insert_in_bulk(const Row *rows, int count);

#endif
