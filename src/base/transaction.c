/*
 * transaction.c
 *	  The transactions of background workers.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "utils/snapmgr.h"

#include "base/transaction.h"

/* With a snapshot. pg_stat_activity shows the activity. */
void
transaction_begin(const char *activity)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, activity);
}

void
transaction_commit(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
}
