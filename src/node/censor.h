/*
 * censor.h
 *	  A node's own words, without the secrets that they may quote.
 */
#ifndef REORG_NODE_CENSOR_H
#define REORG_NODE_CENSOR_H

#include "node/json.h"

extern char *censored(const Json *message, const char *secrets);

#endif
