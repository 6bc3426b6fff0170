/*
 * carry_out.h
 *	  Do to lineage and the tables what fork choice has decided.
 */
#ifndef REORG_LINEAGE_CARRY_OUT_H
#define REORG_LINEAGE_CARRY_OUT_H

#include "lineage/decision.h"

extern void set_waiting(Chain *chain, bool waiting);
extern Decision *carry_out(Chain *chain, Decision *decision, Intent intent,
						   const Header *offered);

#endif
