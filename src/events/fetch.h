/*
 * fetch.h
 *	  Keep several of a lane's pieces under way, and deal with those that fail.
 */
#ifndef REORG_EVENTS_FETCH_H
#define REORG_EVENTS_FETCH_H

#include "events/lane.h"

extern void fail_piece(Lane *lane, Piece *piece, const char *why, bool was_answered);
extern void lane_fetch(Lane *lane, const Chain *chain);

#endif
