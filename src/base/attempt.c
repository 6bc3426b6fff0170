/*
 * attempt.c
 *	  Do something that may fail, in a subtransaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "base/attempt.h"

static ErrorData *
in_subtransaction(void (*action)(void *arg), void *arg, void (*end)(void))
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner resources = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		action(arg);
		end();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = resources;
	return error;
}

/*
 * Run "action", and give up the locks that it took. Only what it put in memory is left.
 */
void
run_and_unlock(void (*action)(void *arg), void *arg)
{
	ErrorData *error =
		in_subtransaction(action, arg, RollbackAndReleaseCurrentSubTransaction);

	if (error != NULL)
		ReThrowError(error);
}

/*
 * Run "action" in a subtransaction, and return its error if it has one. Errors
 * that are about the whole transaction are not caught.
 */
ErrorData *
attempt(void (*action)(void *arg), void *arg)
{
	ErrorData *error = in_subtransaction(action, arg, ReleaseCurrentSubTransaction);

	if (error != NULL &&
		(error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
		 ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK))
		ReThrowError(error);
	return error;
}
