/*
 * pulse.h
 *	  When the worker last did its job, and since when upkeep has failed.
 */
#ifndef REORG_CATALOG_PULSE_H
#define REORG_CATALOG_PULSE_H

/* In place of a chain's id. */
#define WHOLE_DATABASE INT64CONST(0)

extern void pulse_require(void);
extern void pulse_begin(int64 chain_id, int64 revision);
extern void pulse_beat(int64 chain_id);
extern void pulse_note_upkeep(int64 chain_id, bool failed);
extern void pulse_note_put_off(int64 chain_id);

#endif
