/*
 * loader_lock.c
 *	  The locks of named loaders.
 *
 * reorg_advance() holds its loader's lock until commit, and a reorg takes every
 * loader's. So a batch either commits before the reorg, which then retracts it,
 * or is checked against the lineage that the reorg left. A reorg that cannot wait
 * for a loader holds it: see retract/hold.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/guc.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/patience.h"
#include "base/version.h"
#include "catalog/loader_lock.h"

/* An impatient caller queues for a loader this long, and this often. */
#define TURN_TIMEOUT "50ms"
#define TURNS 10

/* A loader's two locks. */
enum
{
	BATCH_LOCK,
	WRITE_BACK_LOCK
};

static LOCKTAG
loader_tag(int64 loader_id, uint16 which)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, store_oid(LOADER_TABLE), (Oid) loader_id, which);
	return tag;
}

static void
lock_loader(const Loader *loader)
{
	require_current_schema();
	LockDatabaseObject(store_oid(LOADER_TABLE), (Oid) loader->id, BATCH_LOCK,
					   ExclusiveLock);
}

static void
queue_briefly(void *loader)
{
	int guc_level = NewGUCNestLevel();

	set_local("lock_timeout", TURN_TIMEOUT);
	lock_loader(loader);
	AtEOXact_GUC(false, guc_level);
}

/* To wait for it would then be to wait for a table. */
static bool
holder_is_blocked(const LOCKTAG *tag)
{
	int count;
	const VirtualTransactionId *holders = GetLockConflicts(tag, ExclusiveLock, &count);
	const PGPROC *holder = count > 0 ? process_of_virtual_xid(holders[0]) : NULL;

	return holder != NULL && holder->waitLock != NULL;
}

/* A loader at work nearly always holds its lock, which can then only be queued for. */
static bool
try_lock_loader(Loader *loader, bool may_queue)
{
	LOCKTAG tag = loader_tag(loader->id, BATCH_LOCK);
	bool is_free = LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;

	for (int turn = 0; turn < TURNS && may_queue && !is_free && !holder_is_blocked(&tag);
		 turn++)
		is_free = attempt(queue_briefly, loader) == NULL;
	if (is_free)
		lock_loader(loader);
	return is_free;
}

/*
 * The caller holds the chain's lock, so no loader comes or goes. If it is impatient, some
 * may be left busy. It does not queue again for one that is held.
 */
List *
loaders_lock_all(const Chain *chain, bool may_queue)
{
	List *before = loaders_peek(chain);
	List *loaders;
	ListCell *cell;
	ListCell *fresh;

	foreach (cell, before)
	{
		Loader *loader = lfirst(cell);

		if (is_impatient())
			loader->is_busy =
				!try_lock_loader(loader, may_queue && loader->held_from == NOT_HELD);
		else
			lock_loader(loader);
	}
	loaders = before == NIL ? NIL : loader_list(chain);
	Assert(list_length(loaders) == list_length(before));
	forboth (cell, before, fresh, loaders)
		((Loader *) lfirst(fresh))->is_busy = ((Loader *) lfirst(cell))->is_busy;
	return loaders;
}

/* "guess" is the position that the caller expects, or 0. */
Loader *
loader_lock(Loader *peeked, int64 guess)
{
	Loader *loader = peeked;
	int64 locked_id;

	do
	{
		locked_id = loader->id;
		lock_loader(loader);
		loader = loader_peek_again(loader);
	} while (loader->id != locked_id);
	return loader_find_position(loader, guess);
}

/*
 * Rows that are written back with no claim hold the loader's second lock, in shared mode. A
 * rewind could not see them to take them. Their writer never waits for it, since it may
 * have deleted rows that the rewind waits for. False if the loader is being sent back.
 */
bool
loader_allow_write_back(int64 loader_id)
{
	LOCKTAG tag = loader_tag(loader_id, WRITE_BACK_LOCK);

	return LockAcquire(&tag, ShareLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
loader_await_write_backs(const Loader *loader)
{
	LOCKTAG tag = loader_tag(loader->id, WRITE_BACK_LOCK);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

SQL_FUNCTION(reorg_guard_wait_for_loader);

/* Before the chain's lock is taken, so that a long batch then holds up nobody else. */
Datum
reorg_guard_wait_for_loader(PG_FUNCTION_ARGS)
{
	LOCKTAG tag = loader_tag(PG_GETARG_INT64(0), BATCH_LOCK);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	LockRelease(&tag, ExclusiveLock, false);
	PG_RETURN_VOID();
}
