/*
 * readings.h
 *	  Read contracts' state with eth_call.
 */
#ifndef REORG_FETCH_READINGS_H
#define REORG_FETCH_READINGS_H

#include "fetch/answers.h"

extern List *ask_lacking_readings(Fetch *fetch);
extern void take_reading(Fetch *fetch, const RpcCall *call, const Purpose *purpose);
extern size_t room_for_readings(const Fetch *fetch);
extern bool ask_fewer_readings(Fetch *fetch);

#endif
