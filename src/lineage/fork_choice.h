/*
 * fork_choice.h
 *	  Decide what a header does to its chain.
 */
#ifndef REORG_LINEAGE_FORK_CHOICE_H
#define REORG_LINEAGE_FORK_CHOICE_H

#include "lineage/decision.h"

extern Decision *choose_fork(const Chain *chain, Header *head, Header *rejoin,
							 Intent intent);
extern Header *branch_root(const Chain *chain, Header *head);

#endif
