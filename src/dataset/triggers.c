/*
 * triggers.c
 *	  Know which of a user's triggers is running, and keep one from counting a row again.
 *
 * An error names no trigger, and session_replication_role turns off all or none, foreign
 * keys among them. So the process that loads events has the function manager call each of
 * users' trigger functions through run_trigger(), which also sees how they change a row.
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

/* Whether BEFORE triggers may have seen those rows already, and kept them out. */
static bool may_have_kept_out = false;

/* The last BEFORE trigger that has written anything for the present row, or "". */
static char last_writer[NAMEDATALEN];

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

/* If it has counted the row, all its work but the row that it returns is undone. */
static Datum
run_apart(PGFunction trigger, FunctionCallInfo fcinfo, bool has_counted, bool *has_written)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	Datum row;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	row = trigger(fcinfo);
	*has_written = TransactionIdIsValid(GetCurrentTransactionIdIfAny());
	if (has_counted)
		RollbackAndReleaseCurrentSubTransaction();
	else
		ReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return row;
}

/* A row that is kept out leaves no sign of whether triggers have done its work before. */
static void
refuse_unseen_work(const char *trigger, bool has_written, bool keeps_out)
{
	/* Each row meets the triggers in the order of their names. */
	if (has_written)
		strlcpy(last_writer, trigger, sizeof(last_writer));
	else if (strcmp(trigger, last_writer) <= 0)
		last_writer[0] = '\0';
	if (keeps_out && last_writer[0] != '\0')
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("it keeps out a row that triggers write for, and may have "
							   "counted before; let only AFTER triggers write")));
}

static Datum
run_trigger(PG_FUNCTION_ARGS)
{
	const Handler *handler =
		hash_search(handlers, &fcinfo->flinfo->fn_oid, HASH_FIND, NULL);
	const TriggerData *data = (TriggerData *) fcinfo->context;
	bool has_written = false;
	bool has_counted;
	bool shapes_row;
	Datum result;

	if (!CALLED_AS_TRIGGER(fcinfo) || trigger_depth() > 1)
		return handler->address(fcinfo);
	has_counted = rows_left_by != NOT_COUNTED && !(data->tg_trigger->tgtype & rows_left_by);
	if (has_counted && TRIGGER_FIRED_AFTER(data->tg_event))
		return PointerGetDatum(NULL);
	shapes_row = TRIGGER_FIRED_BEFORE(data->tg_event) &&
				 TRIGGER_FIRED_FOR_ROW(data->tg_event) &&
				 TRIGGER_FIRED_BY_INSERT(data->tg_event);
	strlcpy(culprit.trigger, data->tg_trigger->tgname, sizeof(culprit.trigger));
	result = has_counted || (shapes_row && may_have_kept_out)
				 ? run_apart(handler->address, fcinfo, has_counted, &has_written)
				 : handler->address(fcinfo);
	if (shapes_row)
	{
		HeapTuple returned = (HeapTuple) DatumGetPointer(result);

		refuse_unseen_work(culprit.trigger, has_written,
						   may_have_kept_out && returned == NULL);
		note_changes(RelationGetDescr(data->tg_relation), data->tg_trigtuple, returned);
	}
	culprit.trigger[0] = '\0';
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

/* Of the rows to come, until this is called with NOT_COUNTED and false. */
void
triggers_have_counted(int64 left_by, bool may_have_seen)
{
	rows_left_by = left_by;
	may_have_kept_out = may_have_seen;
	last_writer[0] = '\0';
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
	triggers_have_counted(NOT_COUNTED, false);
	(void) triggers_take_changes(NIL);
	return taken;
}
