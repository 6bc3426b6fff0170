/*
 * first_last.c
 *	  The aggregates reorg_first() and reorg_last(). A NULL is a value like any other.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "base/compat.h"

typedef struct Pick
{
	NullableDatum kept;
	int16 length;
	bool by_value;
} Pick;

static Datum
keep_value(FunctionCallInfo fcinfo)
{
	Pick *pick = PG_ARGISNULL(0) ? NULL : (Pick *) PG_GETARG_POINTER(0);
	MemoryContext context;
	MemoryContext caller;

	if (!AggCheckCallContext(fcinfo, &context))
		elog(ERROR, "called outside an aggregate");
	caller = MemoryContextSwitchTo(context);
	if (pick == NULL)
	{
		pick = palloc(sizeof(Pick));
		get_typlenbyval(get_fn_expr_argtype(fcinfo->flinfo, 1), &pick->length,
						&pick->by_value);
	}
	else if (!pick->kept.isnull && !pick->by_value)
		pfree(DatumGetPointer(pick->kept.value));
	pick->kept = fcinfo->args[1];
	if (!pick->kept.isnull)
		pick->kept.value = datumCopy(pick->kept.value, pick->by_value, pick->length);
	MemoryContextSwitchTo(caller);
	PG_RETURN_POINTER(pick);
}

SQL_FUNCTION(reorg_guard_first_step);

Datum
reorg_guard_first_step(PG_FUNCTION_ARGS)
{
	return PG_ARGISNULL(0) ? keep_value(fcinfo) : PG_GETARG_DATUM(0);
}

SQL_FUNCTION(reorg_guard_last_step);

Datum
reorg_guard_last_step(PG_FUNCTION_ARGS)
{
	return keep_value(fcinfo);
}

SQL_FUNCTION(reorg_guard_picked);

Datum
reorg_guard_picked(PG_FUNCTION_ARGS)
{
	const Pick *pick = PG_ARGISNULL(0) ? NULL : (Pick *) PG_GETARG_POINTER(0);

	if (pick == NULL || pick->kept.isnull)
		PG_RETURN_NULL();
	return pick->kept.value;
}
