/*
 * api.h
 *	  Make and alter event tables.
 */
#ifndef REORG_DATASET_API_H
#define REORG_DATASET_API_H

#include "fmgr.h"

#include "dataset/table.h"

extern Jsonb *request_of(FunctionCallInfo fcinfo);
extern Oid load_table(const Dataset *dataset, Jsonb *request);

#endif
