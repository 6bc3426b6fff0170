/*
 * schedule.h
 *	  The worker's set of followed chains.
 */
#ifndef REORG_FOLLOW_SCHEDULE_H
#define REORG_FOLLOW_SCHEDULE_H

#include "datatype/timestamp.h"

extern void followers_reload(void);
extern TimestampTz followers_work(void (*on_progress)(int64 chain_id));
extern bool followers_abandon_step(const ErrorData *error);

#endif
