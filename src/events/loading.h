/*
 * loading.h
 *	  Load one chain's event tables.
 */
#ifndef REORG_EVENTS_LOADING_H
#define REORG_EVENTS_LOADING_H

#include "datatype/timestamp.h"

extern TimestampTz loading_work(int64 chain_id);
extern bool loading_abandon_step(const ErrorData *error);

#endif
