/*
 * cascade.h
 *	  Refuse a change to a state table that cascades to rows that have no undo.
 */
#ifndef REORG_STATE_CASCADE_H
#define REORG_STATE_CASCADE_H

#include "commands/trigger.h"

extern List *cascades_from(Relation table);
extern void check_cascades(List *cascades, const TriggerData *trigger);

#endif
