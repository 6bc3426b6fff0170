/*
 * sources.h
 *	  Pass the rows that an aggregate's source gains or loses on to it.
 */
#ifndef REORG_WATCH_SOURCES_H
#define REORG_WATCH_SOURCES_H

#include "nodes/pg_list.h"

extern void sources_init(void);
extern void sources_hold_back(void);
extern void sources_pass_on(void);
extern void source_note_leaving(int64 source_id, List *members);
extern void sources_apply_leaving(void);
extern void source_take_joining(int64 source_id, List *members);

#endif
