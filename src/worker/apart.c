/*
 * apart.c
 *	  The processes of loaders whose triggers are slow.
 *
 * The process that loads a chain's events starts them, and takes a loader back when its
 * process ends. Where no slot is free, the loader stays with the others.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "worker/apart.h"
#include "worker/process.h"

/* One for each of the share's loaders that are apart, in their order. */
static List *handles = NIL;

static void
stop_those_apart(int code, Datum arg)
{
	ListCell *cell;

	foreach (cell, handles)
		TerminateBackgroundWorker(lfirst(cell));
}

void
set_apart(Share *share, const SideTask *task, int64 loader_id)
{
	static bool is_registered = false;
	SideTask own = {task->subject, task->main_worker, loader_id};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle = NULL;

	if (!is_registered)
		before_shmem_exit(stop_those_apart, 0);
	is_registered = true;
	if (!int64s_contain(share->apart, loader_id))
		handle = register_side_worker(EVENTS_WORKER, EVENTS_FUNCTION, own);
	if (handle != NULL)
	{
		handles = lappend(handles, handle);
		int64s_append(&share->apart, loader_id);
		jobs_may_be_outdated();
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Take back the loaders of those that have ended. The others may have a new header to load.
 */
void
look_after_those_apart(Share *share)
{
	for (int i = list_length(handles) - 1; i >= 0; i--)
	{
		BackgroundWorkerHandle *handle = list_nth(handles, i);
		pid_t pid;

		if (GetBackgroundWorkerPid(handle, &pid) != BGWH_STOPPED)
		{
			wake_side_worker(handle);
			continue;
		}
		lfirst(list_nth_cell(handles, i)) = llast(handles);
		share->apart.items[i] = share->apart.items[--share->apart.count];
		handles = list_delete_last(handles);
		pfree(handle);
		jobs_may_be_outdated();
	}
}
