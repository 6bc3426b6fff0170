/*
 * opinions.h
 *	  Have several endpoints agree on logs that are not proved.
 */
#ifndef REORG_FETCH_OPINIONS_H
#define REORG_FETCH_OPINIONS_H

#include "fetch/fetch.h"

extern bool is_self_evident(const Fetch *fetch);
extern int note_opinion(Fetch *fetch);
extern uint32 sources_heard(const Fetch *fetch);
extern Source *dissenter(const Fetch *fetch, int64 *height);

#endif
