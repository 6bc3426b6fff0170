/*
 * earlier.c
 *	  The functions that show a state table as it was before some of its batches.
 *
 * That is its live rows that they left untouched, and the earlier rows of the keys that
 * they changed. schema/guard/state_query.sql puts the two together.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "nodes/supportnodes.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "base/gate.h"
#include "base/result.h"
#include "base/values.h"
#include "image/image.h"
#include "state/undo.h"
#include "state/wanted.h"

/* The arguments of reorg_guard.untouched() that come before the key. */
#define FIRST_KEY_ARG 3

/* The calls in one query share what they read, as they do their snapshot. */
typedef struct Reading
{
	dlist_node link;
	MemoryContext query;
	MemoryContextCallback at_end;
	Moment moment;
	Guard *guard;
	Oid view;
	Changes *changes;
} Reading;

static dlist_head readings = DLIST_STATIC_INIT(readings);

static void
forget_reading(void *reading)
{
	dlist_delete(&((Reading *) reading)->link);
}

static bool
is_same_moment(const Moment *a, const Moment *b)
{
	return a->guard_id == b->guard_id && a->cut_id == b->cut_id &&
		   a->is_listed == b->is_listed && a->batches.count == b->batches.count &&
		   (a->batches.count == 0 || memcmp(a->batches.items, b->batches.items,
											a->batches.count * sizeof(int64)) == 0);
}

static Reading *
begin_reading(Moment moment)
{
	Reading *reading = palloc(sizeof(Reading));

	reading->query = CurrentMemoryContext;
	reading->moment = moment;
	reading->guard = guard_by_id(moment.guard_id, GetActiveSnapshot());
	reading->view = moment_view(&moment, reading->guard);
	require_reader(reading->guard->relid, reading->view);
	reading->changes = changes_open(reading->guard, batches_since(&moment, reading->guard));

	reading->at_end = (MemoryContextCallback){forget_reading, reading};
	MemoryContextRegisterResetCallback(reading->query, &reading->at_end);
	dlist_push_head(&readings, &reading->link);
	return reading;
}

/* The arguments that name the moment are constants in a view, so they are read once. */
static Reading *
reading_for(FunctionCallInfo fcinfo, int guard_arg)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	Moment moment = moment_args(fcinfo, guard_arg);
	Reading *reading = NULL;
	dlist_iter each;

	dlist_foreach (each, &readings)
	{
		Reading *other = dlist_container(Reading, link, each.cur);

		if (other->query == CurrentMemoryContext && is_same_moment(&other->moment, &moment))
			reading = other;
	}
	if (reading == NULL)
		reading = begin_reading(moment);
	else
		require_reader(reading->guard->relid, reading->view);
	MemoryContextSwitchTo(caller);
	return reading;
}

static bool
args_are_key(FunctionCallInfo fcinfo, const StateKey *key)
{
	bool same = PG_NARGS() - FIRST_KEY_ARG == key->ncolumns;

	for (int i = 0; same && i < key->ncolumns; i++)
		same = arg_base_type(fcinfo, FIRST_KEY_ARG + i) == key->columns[i].type;
	return same;
}

static pg_noinline Changes *
changes_of_key_args(FunctionCallInfo fcinfo)
{
	const Reading *reading = reading_for(fcinfo, 0);
	Changes *changes = reading->changes;

	if (changes_are_none(changes) || args_are_key(fcinfo, changes_key(changes)))
		return changes;

	/* If the undo log has the old key too, this says so, with advice that will work. */
	changes_read_all(changes, NULL, NULL);
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the primary key of %s has changed since its view was made",
						   guard_table_name(reading->guard)),
					errhint("Call reorg_refresh_view().")));
}

SQL_FUNCTION(reorg_guard_untouched);

/* reorg_guard.untouched(guard_id, batch_ids, cut_id, key...) */
Datum
reorg_guard_untouched(PG_FUNCTION_ARGS)
{
	Datum key[FUNC_MAX_ARGS];

	if (unlikely(fcinfo->flinfo->fn_extra == NULL))
		fcinfo->flinfo->fn_extra = changes_of_key_args(fcinfo);
	for (int i = FIRST_KEY_ARG; i < PG_NARGS(); i++)
	{
		if (PG_ARGISNULL(i))
			PG_RETURN_BOOL(true);
		key[i - FIRST_KEY_ARG] = PG_GETARG_DATUM(i);
	}
	PG_RETURN_BOOL(!changes_touch(fcinfo->flinfo->fn_extra, key));
}

SQL_FUNCTION(reorg_guard_untouched_support);

/* Held batches change few of a table's rows. */
Datum
reorg_guard_untouched_support(PG_FUNCTION_ARGS)
{
	SupportRequestSelectivity *request = (SupportRequestSelectivity *) PG_GETARG_POINTER(0);

	if (!IsA(request, SupportRequestSelectivity))
		PG_RETURN_POINTER(NULL);
	request->selectivity = 1.0;
	PG_RETURN_POINTER(request);
}

static void
return_row(Datum *values, bool *isnull, void *arg)
{
	ReturnSetInfo *result = arg;

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

SQL_FUNCTION(reorg_guard_earlier_rows);

/* reorg_guard.earlier_rows(NULL::tbl, guard_id, batch_ids, cut_id, wanted...) */
Datum
reorg_guard_earlier_rows(PG_FUNCTION_ARGS)
{
	const Reading *reading = fcinfo->flinfo->fn_extra;
	ReturnSetInfo *result;
	Wanted wanted;

	if (reading == NULL)
		reading = fcinfo->flinfo->fn_extra = reading_for(fcinfo, 1);
	require_row_of(fcinfo, reading->guard);
	result = result_begin(fcinfo);

	if (wanted_from_args(fcinfo, changes_key(reading->changes), &wanted))
		changes_find(reading->changes, &wanted, return_row, result);
	else
		changes_read_all(reading->changes, return_row, result);
	return (Datum) 0;
}
