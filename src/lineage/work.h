/*
 * work.h
 *	  Arithmetic on the work of blocks.
 */
#ifndef REORG_LINEAGE_WORK_H
#define REORG_LINEAGE_WORK_H

#include "catalog/header.h"

extern Numeric work_minus(Numeric a, Numeric b);
extern int work_compare(Numeric a, Numeric b);
extern void add_work(Numeric *total, const Header *header);
extern void check_work(Numeric work);

#endif
