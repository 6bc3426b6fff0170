/*
 * standard.h
 *	  Record which of a table's blocks are proved, and have the rest proved later.
 */
#ifndef REORG_LOAD_STANDARD_H
#define REORG_LOAD_STANDARD_H

#include "load/job.h"

extern bool standard_is_news(const Job *job, const Fetch *fetch);
extern void standard_note(Job *job, const Fetch *fetch, int64 from);
extern void standard_plan_proofs(Loading *loading);

#endif
