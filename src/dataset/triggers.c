/*
 * triggers.c
 *	  Know which of a user's triggers is running, and keep one from counting a row again.
 *
 * An error names no trigger, and session_replication_role turns off all or none, foreign
 * keys among them. So the process that loads events has the function manager call each of
 * users' trigger functions through run_trigger(), which also sees what they do to a new
 *row.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"

#include "base/query.h"
#include "catalog/guard.h"
#include "dataset/columns.h"
#include "dataset/triggers.h"

typedef struct Handler
{
	Oid function;
	PGFunction address;
} Handler;

static needs_fmgr_hook_type next_needs_hook = NULL;
static fmgr_hook_type next_hook = NULL;
static HTAB *handlers = NULL;

static Culprit culprit = {NO_GUARD};

/* How the rows that are being inserted had left: a TRIGGER_TYPE event, or 0 for none. */
static int64 rows_left_by = NOT_COUNTED;

/* The names of the columns that BEFORE triggers have changed, in TopMemoryContext. */
static List *changed_columns = NIL;

static void
note_changed_column(const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (column_place(changed_columns, name) == NO_COLUMN)
		changed_columns = lappend(changed_columns, pstrdup(name));
	MemoryContextSwitchTo(caller);
}

static void
note_changes(TupleDesc columns, HeapTuple given, HeapTuple returned)
{
	for (int i = 0; i < columns->natts && returned != NULL && returned != given; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		bool was_null;
		bool is_null;
		Datum before = heap_getattr(given, i + 1, columns, &was_null);
		Datum after = heap_getattr(returned, i + 1, columns, &is_null);

		if (was_null != is_null ||
			(!is_null && !datum_image_eq(before, after, column->attbyval, column->attlen)))
			note_changed_column(NameStr(column->attname));
	}
}

/* For the row that it returns. Whatever else it does was done when the row first came. */
static Datum
run_for_its_row(PGFunction trigger, FunctionCallInfo fcinfo)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	Datum row;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	row = trigger(fcinfo);
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return row;
}

static Datum
run_trigger(PG_FUNCTION_ARGS)
{
	const Handler *handler =
		hash_search(handlers, &fcinfo->flinfo->fn_oid, HASH_FIND, NULL);
	const TriggerData *data = (TriggerData *) fcinfo->context;
	bool has_counted;
	Datum result;

	if (!CALLED_AS_TRIGGER(fcinfo) || trigger_depth() > 1)
		return handler->address(fcinfo);
	has_counted = rows_left_by != NOT_COUNTED && !(data->tg_trigger->tgtype & rows_left_by);
	if (has_counted && TRIGGER_FIRED_AFTER(data->tg_event))
		return PointerGetDatum(NULL);
	strlcpy(culprit.trigger, data->tg_trigger->tgname, sizeof(culprit.trigger));
	result =
		has_counted ? run_for_its_row(handler->address, fcinfo) : handler->address(fcinfo);
	culprit.trigger[0] = '\0';
	if (TRIGGER_FIRED_BEFORE(data->tg_event) && TRIGGER_FIRED_FOR_ROW(data->tg_event) &&
		TRIGGER_FIRED_BY_INSERT(data->tg_event))
		note_changes(RelationGetDescr(data->tg_relation), data->tg_trigtuple,
					 (HeapTuple) DatumGetPointer(result));
	return result;
}

static bool
is_users_trigger(Oid function)
{
	return get_func_rettype(function) == TRIGGEROID &&
		   get_func_namespace(function) != get_namespace_oid(PRIVATE_SCHEMA, true);
}

static bool
needs_hook(Oid function)
{
	return is_users_trigger(function) || (next_needs_hook && next_needs_hook(function));
}

static void
before_call(FmgrHookEventType event, FmgrInfo *info, Datum *arg)
{
	if (event == FHET_START && info->fn_addr != run_trigger &&
		is_users_trigger(info->fn_oid))
	{
		((Handler *) hash_search(handlers, &info->fn_oid, HASH_ENTER, NULL))->address =
			info->fn_addr;
		info->fn_addr = run_trigger;
	}
	if (next_hook != NULL)
		next_hook(event, info, arg);
}

/* For the rest of this process's life. */
void
triggers_watch(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Handler)};

	handlers = hash_create("reorg_guard triggers", 16, &control, HASH_ELEM | HASH_BLOBS);
	next_needs_hook = needs_fmgr_hook;
	next_hook = fmgr_hook;
	needs_fmgr_hook = needs_hook;
	fmgr_hook = before_call;
}

/* The table that is about to be written, and then NO_GUARD. */
void
triggers_note_table(int64 guard_id)
{
	culprit.guard_id = guard_id;
}

/* The rows to come were in their table before, until this is called with NOT_COUNTED. */
void
triggers_have_counted(int64 left_by)
{
	rows_left_by = left_by;
}

/* The places, among these columns, of those that were changed since the last call. */
Int64List
triggers_take_changes(List *names)
{
	Int64List places = {0};
	ListCell *cell;

	foreach (cell, changed_columns)
		if (column_place(names, lfirst(cell)) != NO_COLUMN)
			int64s_append(&places, column_place(names, lfirst(cell)));
	list_free_deep(changed_columns);
	changed_columns = NIL;
	return places;
}

/* After an error. */
Culprit
triggers_take_culprit(void)
{
	Culprit taken = culprit;

	culprit = (Culprit){NO_GUARD};
	rows_left_by = NOT_COUNTED;
	(void) triggers_take_changes(NIL);
	return taken;
}
