/*
 * shared.c
 *	  Small structs in the server's spare shared memory.
 *
 * That is why no preloading is needed. A struct's size never changes: backends of
 * two releases may be attached at once.
 */
#include "postgres.h"

#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"

#include "base/attempt.h"
#include "base/shared.h"

typedef struct Request
{
	const char *name;
	Size size;
	void *address;
} Request;

/* The struct begins with a spinlock, and the rest starts as zeros. */
void *
shared_attach(const char *name, Size size)
{
	void *address;
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	address = ShmemInitStruct(name, size, &found);
	if (!found)
	{
		memset(address, 0, size);
		SpinLockInit((slock_t *) address);
	}
	LWLockRelease(AddinShmemInitLock);
	return address;
}

static void
grant(void *arg)
{
	Request *request = arg;

	request->address = shared_attach(request->name, request->size);
}

/* Called in a transaction. NULL if there is no room. */
void *
shared_try_attach(const char *name, Size size)
{
	Request request = {name, size, NULL};

	(void) attempt(grant, &request);
	return request.address;
}
