/*
 * advance.h
 *	  Write new rows and move their loader, by the rules of reorg_advance().
 */
#ifndef REORG_LOAD_ADVANCE_H
#define REORG_LOAD_ADVANCE_H

#include "load/range.h"

extern bool job_advance(Job *job, const Fetch *fetch, Rows rows);

#endif
