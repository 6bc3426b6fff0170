/*
 * survey.h
 *	  Read which blocks a guarded table has rows of.
 */
#ifndef REORG_VERDICT_SURVEY_H
#define REORG_VERDICT_SURVEY_H

#include "base/query.h"
#include "catalog/guard_relation.h"
#include "verdict/judge.h"

/* A range of heights, or only the listed ones, which ascend, within it. */
typedef struct Heights
{
	int64 from;
	int64 to;
	Int64List only;
	Oid member;				 /* if valid, only this table's own rows */
	const CommandId *not_by; /* if set, no rows that this command of ours has written */
} Heights;

/* Some of the rows with one height and hash. More may follow. */
typedef struct RowGroup
{
	int64 height;
	Spelling spelling;
	const Verdict *verdict;
	int64 rows;
} RowGroup;

typedef void (*GroupCallback)(const RowGroup *group, void *arg);

extern Heights height_range(int64 from, int64 to);
extern Heights height_list(Int64List ascending);
extern char *height_condition(const GuardSql *sql, Heights heights, SqlParams *params);
extern void survey(const Guard *guard, Heights heights, Occasion occasion,
				   GroupCallback callback, void *arg);
extern bool has_rows(const Guard *guard, Heights heights);

#endif
