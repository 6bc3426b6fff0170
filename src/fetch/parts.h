/*
 * parts.h
 *	  Get what tables need of blocks besides their logs.
 */
#ifndef REORG_FETCH_PARTS_H
#define REORG_FETCH_PARTS_H

#include "fetch/answers.h"

extern void want_parts(Fetch *fetch);
extern List *ask_lacking_parts(Fetch *fetch);
extern void take_traces(Fetch *fetch, const RpcCall *call, const Purpose *purpose);
extern void end_if_large(Fetch *fetch);

#endif
