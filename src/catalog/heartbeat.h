/*
 * heartbeat.h
 *	  When the worker last did its job, and since when upkeep has failed.
 */
#ifndef REORG_CATALOG_HEARTBEAT_H
#define REORG_CATALOG_HEARTBEAT_H

/* In place of a chain's id. */
#define WHOLE_DATABASE INT64CONST(0)

extern void heartbeat_require(void);
extern void heartbeat_begin(int64 chain_id, int64 revision);
extern void heartbeat_send(int64 chain_id);
extern void heartbeat_note_upkeep(int64 chain_id, bool failed);
extern void heartbeat_note_put_off(int64 chain_id);

#endif
