/*
 * shape.h
 *	  What an aggregate's query may be, and the height of each row beneath its grouping.
 */
#ifndef REORG_AGGREGATE_SHAPE_H
#define REORG_AGGREGATE_SHAPE_H

#include "nodes/parsenodes.h"

extern void refuse_query(const char *what, const char *hint) __attribute__((noreturn));
extern Query *parse_aggregate_query(const char *text);
extern Expr *expose_height(Query *query, List **relids);

#endif
