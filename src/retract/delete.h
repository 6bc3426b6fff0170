/*
 * delete.h
 *	  Delete selected rows, so that all of them reach the archive.
 */
#ifndef REORG_RETRACT_DELETE_H
#define REORG_RETRACT_DELETE_H

#include "retract/find.h"

extern void delete_rows(List *selections);
extern void delete_in_turn(List *selections);
extern void refuse_altered_table(const Guard *guard);

#endif
