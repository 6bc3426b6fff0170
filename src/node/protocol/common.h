/*
 * common.h
 *	  What protocols share: making headers, and keeping an inquiry's answer.
 */
#ifndef REORG_NODE_PROTOCOL_COMMON_H
#define REORG_NODE_PROTOCOL_COMMON_H

#include "node/protocol.h"

extern bool read_unix_time(const Json *value, TimestampTz *time);
extern Header *header_from_parts(const Inquiry *inquiry, int64 height, const char *hash,
								 const char *parent, const Json *unix_time);
extern Header *hex_header(const Inquiry *inquiry, const Json *height, const Json *hash,
						  const Json *parent, const Json *unix_time);
extern char *hex_digits_of_hash(const char *hash);
extern char *plain_word(const Json *value);

extern RpcCall *answered_call(const Inquiry *inquiry, int index);
extern Header *answered_block(const RpcCall *call, int64 height);
extern bool says_null(const RpcCall *call);
extern int heights_asked(const Inquiry *inquiry);
extern int64 height_asked(const Inquiry *inquiry, int index);
extern List *note_lack(Inquiry *inquiry, const RpcCall *call, bool no_such_block);
extern bool keep_header(Inquiry *inquiry, Header *header, int64 height);

#endif
