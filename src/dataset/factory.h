/*
 * factory.h
 *	  The contracts that a factory has created.
 */
#ifndef REORG_DATASET_FACTORY_H
#define REORG_DATASET_FACTORY_H

#include "dataset/table.h"

extern void keep_children(Placement factory, int64 below);
extern void keep_children_again(Placement factory, int64 from, int64 below,
								bool has_every_row);
extern void read_children(EventTable *table, int64 below);
extern void forget_children(EventTable *table, int64 from);
extern void discover_children(List *tables, List *blocks);

#endif
