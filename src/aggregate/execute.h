/*
 * execute.h
 *	  Run an aggregate's statements, over rows that are in no table.
 */
#ifndef REORG_AGGREGATE_EXECUTE_H
#define REORG_AGGREGATE_EXECUTE_H

#include "utils/queryenvironment.h"

typedef struct Execution
{
	const char *sql; /* it may read "reorg_guard_rows", $1 and $2 */
	EphemeralNamedRelation rows;
	int64 arguments[2];

	/* If "rows" have the shape of one of these, it reads them there, and none in the rest.
	 */
	List *sources;

	bool reads_latest;			   /* all that is committed now, at any isolation level */
	EphemeralNamedRelation result; /* to append to, or NULL */
} Execution;

extern EphemeralNamedRelation rows_create(Oid relid);
extern int64 rows_count(EphemeralNamedRelation rows);
extern void rows_free(EphemeralNamedRelation rows);
extern EphemeralNamedRelation run_statement(Execution execution);

#endif
