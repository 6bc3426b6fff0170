/*
 * back_off.h
 *	  A pause that doubles with each failure in a row.
 */
#ifndef REORG_NODE_BACK_OFF_H
#define REORG_NODE_BACK_OFF_H

#include "datatype/timestamp.h"

typedef struct BackOff
{
	TimestampTz until;
	int failures;
} BackOff;

extern void back_off_after_failure(BackOff *back_off, long retry_after);
extern void back_off_at_least(BackOff *back_off, int64 milliseconds);
extern bool is_backing_off(const BackOff *back_off);

#endif
