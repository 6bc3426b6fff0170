/*
 * remote.h
 *	  A transaction on the server of a mirror's target.
 */
#ifndef REORG_MIRROR_REMOTE_H
#define REORG_MIRROR_REMOTE_H

#include "lib/stringinfo.h"

/* In milliseconds. */
extern int mirror_timeout;

extern void use_plain_forms(bool with_time_zone);
extern const char *remote_read(Oid target, const char *query);
extern uint64 remote_write(Oid target, const char *statement, const char *parameter);
extern void remote_begin_copy(Oid target, const char *statement);
extern void remote_copy_data(StringInfo data);
extern uint64 remote_end_copy(void);

#endif
