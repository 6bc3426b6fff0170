/*
 * rounds.h
 *	  Give mirrors their turns, for their worker and for reorg_maintain().
 */
#ifndef REORG_MIRROR_ROUNDS_H
#define REORG_MIRROR_ROUNDS_H

#include "base/int64_list.h"

extern void mirrors_define_settings(void);
extern Int64List mirror_servers(void);
extern Int64List all_mirrors(bool only_with_work);
extern Int64List mirrors_on(Oid server, bool only_with_work);
extern bool mirrors_take_turns(Int64List ids);

#endif
