/*
 * repair.c
 *	  Take rows out of a table so that it can be loaded again, for schema/whole/repair.sql.
 */
#include "postgres.h"

#include "base/identity.h"
#include "retract/apply.h"
#include "retract/dependents.h"

SQL_FUNCTION(reorg_guard_clear_range);

/* reorg_guard.clear_range(chain, guard_ids, from_height, to_height) */
Datum
reorg_guard_clear_range(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	prevent_reentry();
	apply_plan(plan_clearing(chain, int64s_from_array(PG_GETARG_DATUM(1)),
							 PG_GETARG_INT64(2), PG_GETARG_INT64(3)),
			   NULL);
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_evict_heights);

/* reorg_guard.evict_heights(chain, guard_id, ascending_heights) */
Datum
reorg_guard_evict_heights(PG_FUNCTION_ARGS)
{
	Chain *chain = chain_lock(name_arg(fcinfo, 0, "chain"));

	prevent_reentry();
	evict_losers(guard_among(guard_list(chain), PG_GETARG_INT64(1)),
				 height_list(int64s_from_array(PG_GETARG_DATUM(2))), true);
	PG_RETURN_VOID();
}
