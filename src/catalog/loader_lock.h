/*
 * loader_lock.h
 *	  The locks of named loaders.
 */
#ifndef REORG_CATALOG_LOADER_LOCK_H
#define REORG_CATALOG_LOADER_LOCK_H

#include "catalog/loader.h"

extern Loader *loader_lock(Loader *peeked, int64 guess);
extern List *loaders_lock_all(const Chain *chain, bool may_queue);
extern bool loader_allow_write_back(int64 loader_id);
extern void loader_await_write_backs(const Loader *loader);

#endif
