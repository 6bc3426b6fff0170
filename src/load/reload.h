/*
 * reload.h
 *	  Make heights that a table has passed equal what was fetched for them.
 */
#ifndef REORG_LOAD_RELOAD_H
#define REORG_LOAD_RELOAD_H

#include "load/range.h"

extern bool job_reload(Job *job, const Fetch *fetch, Rows rows);

#endif
