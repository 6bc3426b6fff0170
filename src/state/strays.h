/*
 * strays.h
 *	  Writes that a change to a state table sets off, and that no undo would take back.
 */
#ifndef REORG_STATE_STRAYS_H
#define REORG_STATE_STRAYS_H

extern void strays_init(void);
extern void strays_note_capture(int64 guard_id);

#endif
