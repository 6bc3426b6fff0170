/*
 * sift.h
 *	  Judge a table's rows in the very DELETE that takes them.
 */
#ifndef REORG_RETRACT_SIFT_H
#define REORG_RETRACT_SIFT_H

#include "retract/find.h"

extern void sift_init(void);
extern Selection *sift_rows(Guard *guard, Heights heights, Occasion occasion);

#endif
