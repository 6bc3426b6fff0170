/*
 * loading.h
 *	  Load one chain's event tables.
 */
#ifndef REORG_LOAD_LOADING_H
#define REORG_LOAD_LOADING_H

#include "load/jobs.h"

extern void loading_init(void);
extern TimestampTz loading_work(int64 chain_id, const Share *share);
extern bool loading_abandon_step(const ErrorData *error);
extern int64 loading_take_slow_loader(void);
extern bool loading_is_quick(void);

#endif
