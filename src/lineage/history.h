/*
 * history.h
 *	  Record the headers under a canonical one. The caller holds the chain's lock.
 */
#ifndef REORG_LINEAGE_HISTORY_H
#define REORG_LINEAGE_HISTORY_H

#include "catalog/header.h"

extern bool record_sparse_checkpoint(Chain *chain, Header *header);
extern bool record_ancestors(Chain *chain, List *run, bool replace_parents);
extern bool record_under_break(Chain *chain, Header *child, List *run);

#endif
