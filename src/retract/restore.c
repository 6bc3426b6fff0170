/*
 * restore.c
 *	  Bring back the archived rows of blocks that have returned.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/attempt.h"
#include "base/gate.h"
#include "base/patience.h"
#include "base/query.h"
#include "retract/hold.h"
#include "retract/order.h"
#include "retract/restore.h"

typedef struct Restoration
{
	const Guard *guard;
	int64 from;
	int64 to;
	const bytea *except;
} Restoration;

static void
restore_table(void *arg)
{
	Restoration *job = arg;
	int guc_level = NewGUCNestLevel();

	if (is_impatient())
		wait_for_no_table();
	private_run("SELECT reorg_guard.restore_blocks($1, $2, $3, $4)",
				SQL_ARGS(int64_arg(job->guard->id), int64_arg(job->from),
						 int64_arg(job->to), pointer_arg(BYTEAOID, job->except)),
				NULL, NULL);
	AtEOXact_GUC(false, guc_level);
}

/* Bring back the rows of returning blocks, parents first, where that was asked for. */
void
restore_returned(Chain *chain, int64 from, int64 to, const bytea *being_inserted)
{
	List *guards = guards_in_delete_order(chain);

	for (int i = list_length(guards) - 1; i >= 0; i--)
	{
		Guard *guard = list_nth(guards, i);
		Restoration job = {guard, from, to,
						   guard->kind == GUARD_HEADERS ? being_inserted : NULL};
		ErrorData *error = guard->restore && guard->held_from == NOT_HELD
							   ? attempt(restore_table, &job)
							   : NULL;

		if (error != NULL)
			ereport(WARNING,
					(errcode(error->sqlerrcode),
					 errmsg("could not restore rows to %s: %s", guard_table_name(guard),
							error_for_reader(error->message, guard->relid)),
					 errhint("reorg_missing() lists the heights. Load them again, or "
							 "remove the cause, if you can, and call reorg_restore().")));
	}
}
