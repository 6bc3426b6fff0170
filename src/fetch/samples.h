/*
 * samples.h
 *	  Choose the blocks of a range whose logs are compared with receipts.
 */
#ifndef REORG_FETCH_SAMPLES_H
#define REORG_FETCH_SAMPLES_H

#include "fetch/fetch.h"

extern void take_samples(Fetch *fetch);

#endif
