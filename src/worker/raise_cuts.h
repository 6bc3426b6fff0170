/*
 * raise_cuts.h
 *	  Raise cuts between the worker's passes.
 */
#ifndef REORG_WORKER_RAISE_CUTS_H
#define REORG_WORKER_RAISE_CUTS_H

#include "datatype/timestamp.h"

extern void cuts_may_have_changed(void);
extern TimestampTz raise_cuts(void);

#endif
