/*
 * triggers.h
 *	  Know which of a user's triggers is running, and keep one from counting a row again.
 */
#ifndef REORG_DATASET_TRIGGERS_H
#define REORG_DATASET_TRIGGERS_H

#include "nodes/pg_list.h"

#include "base/int64_list.h"

#define NOT_COUNTED INT64CONST(-1)

/* What was being written when an error came. */
typedef struct Culprit
{
	int64 guard_id;			   /* NO_GUARD if no table was */
	char trigger[NAMEDATALEN]; /* empty if none was running */
} Culprit;

extern void triggers_watch(void);
extern void triggers_note_table(int64 guard_id);
extern void triggers_have_counted(int64 left_by, bool may_have_seen);
extern Int64List triggers_take_changes(List *names);
extern Culprit triggers_take_culprit(void);

#endif
