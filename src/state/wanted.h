/*
 * wanted.h
 *	  The keys that a query asks of a state table's view.
 */
#ifndef REORG_STATE_WANTED_H
#define REORG_STATE_WANTED_H

#include "state/changes.h"

/* The arguments of reorg_guard.earlier_rows() that come before the keys. */
#define FIRST_WANTED_ARG 4

extern bool wanted_from_args(FunctionCallInfo fcinfo, const StateKey *key, Wanted *wanted);

#endif
