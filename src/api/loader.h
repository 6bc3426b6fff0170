/*
 * loader.h
 *	  Advancing a loader, for one that runs inside the server.
 */
#ifndef REORG_API_LOADER_H
#define REORG_API_LOADER_H

#include "base/values.h"

extern void advance_loader(const char *chain_name, const char *name, int64 from, int64 to,
						   BlockHash hash);

#endif
