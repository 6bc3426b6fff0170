/*
 * common.h
 *	  Reading the fields that every protocol's headers have.
 */
#ifndef REORG_NODE_PROTOCOL_COMMON_H
#define REORG_NODE_PROTOCOL_COMMON_H

#include "catalog/header.h"
#include "node/json.h"

extern BlockHash hash_from_json(const Json *value);
extern Header *header_from_json(const Json *height, const Json *hash, const Json *parent,
								const Json *unix_time);

#endif
