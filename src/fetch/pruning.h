/*
 * pruning.h
 *	  Find out from which block a node keeps its receipts, so as to say so.
 */
#ifndef REORG_FETCH_PRUNING_H
#define REORG_FETCH_PRUNING_H

#include "fetch/fetch.h"

extern void fail_for_lack(Fetch *fetch, int64 height);
extern void search_on(Fetch *fetch);

#endif
