/*
 * result.h
 *	  Return rows from a function.
 */
#ifndef REORG_BASE_RESULT_H
#define REORG_BASE_RESULT_H

#include "base/store.h"

extern ReturnSetInfo *result_begin(FunctionCallInfo fcinfo);
extern void result_add(ReturnSetInfo *result, StoreRow *row);
extern Datum result_row(FunctionCallInfo fcinfo, StoreRow *row);

#endif
