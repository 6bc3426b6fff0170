/*
 * traces.h
 *	  The movements of coin in a block's traces.
 */
#ifndef REORG_FETCH_TRACES_H
#define REORG_FETCH_TRACES_H

#include "fetch/contents.h"

extern const char *take_flat_traces(Contents *contents, const Json *traces,
									const uint8 *block_hash, const uint8 *untraced,
									bool has_mints);
extern const char *take_nested_traces(Contents *contents, const Json *traces,
									  const uint8 *untraced);

#endif
