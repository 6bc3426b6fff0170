/*
 * record.h
 *	  Change a chain's lineage. The caller holds the chain's lock.
 */
#ifndef REORG_LINEAGE_RECORD_H
#define REORG_LINEAGE_RECORD_H

#include "lineage/fork_choice.h"

extern Decision *record_header(Chain *chain, Header *header);
extern Decision *record_head(Chain *chain, Header *head, Intent intent);
extern void record_run(Chain *chain, List *headers);

#endif
