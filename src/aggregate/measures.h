/*
 * measures.h
 *	  The columns that keep an aggregate's query.
 */
#ifndef REORG_AGGREGATE_MEASURES_H
#define REORG_AGGREGATE_MEASURES_H

#include "nodes/parsenodes.h"

/* schema/aggregate/statements.sql says what each role means. */
typedef struct Measure
{
	int place; /* from 1 */
	const char *role;
	char *name;			  /* NULL unless the query has it */
	Expr *result;		  /* gives its type. A computed one's reads the other columns */
	Expr *input;		  /* its value for one row; NULL if it is computed */
	int counter;		  /* the place of the count of its inputs */
	const char *ordering; /* of a pick; or the equality operator of a key */
	bool is_witness;	  /* a pick has gone only if this is the same in rows that went */
} Measure;

extern List *measures_of(Query *query, Expr *height);

#endif
