/*
 * trust.h
 *	  Stop trusting an endpoint that was wrong about history, and trust it again.
 */
#ifndef REORG_LOAD_TRUST_H
#define REORG_LOAD_TRUST_H

#include "load/job.h"

extern void trust_note_catch(Loading *loading, Source *source, int64 height,
							 const char *why);
extern bool trust_review(Loading *loading, const Chain *chain);
extern void trust_close(Loading *loading);

#endif
