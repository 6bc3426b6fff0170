/*
 * transaction.c
 *	  The transactions of background workers and procedures.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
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

void
transaction_roll_back(void)
{
	AbortCurrentTransaction();
}

/* Each step must see what was committed while it waited for a lock. */
static void
begin_next_step(void)
{
	if (!IsTransactionState())
		SPI_start_transaction();
	XactIsoLevel = XACT_READ_COMMITTED;
}

/* These two need a connection to SPI that is not atomic. */
void
procedure_commit(void)
{
	SPI_commit();
	begin_next_step();
}

void
procedure_roll_back(void)
{
	SPI_rollback();
	begin_next_step();
}
