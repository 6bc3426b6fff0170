/*
 * answers.h
 *	  Read the answers to a piece's round.
 */
#ifndef REORG_EVENTS_ANSWERS_H
#define REORG_EVENTS_ANSWERS_H

#include "events/piece.h"

extern const char *piece_take_answers(Piece *piece);

#endif
