/*
 * invalidation.c
 *	  Hear of changes to the definitions of tables.
 *
 * A process has ten slots for such callbacks, and dies at the eleventh. Citus takes most.
 */
#include "postgres.h"

#include "base/invalidation.h"

static RelcacheCallbackFunction listeners[8];
static int count = 0;

static void
tell_listeners(Datum arg, Oid relid)
{
	for (int i = 0; i < count; i++)
		listeners[i](arg, relid);
}

void
on_relation_change(RelcacheCallbackFunction listener)
{
	Assert(count < (int) lengthof(listeners));
	if (count == 0)
		CacheRegisterRelcacheCallback(tell_listeners, 0);
	listeners[count++] = listener;
}
