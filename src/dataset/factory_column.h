/*
 * factory_column.h
 *	  Which part of a factory's event has its children.
 */
#ifndef REORG_DATASET_FACTORY_COLUMN_H
#define REORG_DATASET_FACTORY_COLUMN_H

#include "utils/jsonb.h"

extern Jsonb *choose_factory_column(Jsonb *request, int *place);

#endif
