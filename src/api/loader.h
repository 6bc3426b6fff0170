/*
 * loader.h
 *	  Advancing a loader, for one that runs inside the server.
 */
#ifndef REORG_API_LOADER_H
#define REORG_API_LOADER_H

#include "catalog/loader.h"

extern void release_for_worker(const Chain *chain, const char *name, int64 from, int64 to);
extern Chain *check_batch(Chain *chain, const Loader *loader, int64 from, int64 to,
						  BlockHash hash);
extern void take_batch(Chain *chain, Loader *loader, int64 to, const bytea *to_key,
					   bool may_have_state);
extern void take_empty_batch(Loader *loader, int64 to, const bytea *to_key,
							 bool may_extend);

#endif
