/*
 * loader.h
 *	  Advancing a loader, for one that runs inside the server.
 */
#ifndef REORG_API_LOADER_H
#define REORG_API_LOADER_H

#include "catalog/loader.h"

extern void release_for_worker(const Chain *chain, const char *name, int64 from, int64 to);
extern void advance_loader(Chain *chain, const Loader *loader, int64 from, int64 to,
						   BlockHash hash);

#endif
