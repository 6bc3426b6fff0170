/*
 * query.c
 *	  Run SQL from C.
 *
 * Rows are streamed to a callback, so a statement's size does not decide how
 * much memory it takes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/identity.h"
#include "base/query.h"

SqlArg
int64s_arg(Int64List list)
{
	Datum *values = palloc(list.count * sizeof(Datum));

	for (int i = 0; i < list.count; i++)
		values[i] = Int64GetDatum(list.items[i]);
	return pointer_arg(INT8ARRAYOID,
					   construct_array(values, list.count, INT8OID, sizeof(int64),
									   FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

SqlArg
built_array_arg(ArrayBuildState *array)
{
	return (SqlArg){get_array_type(array->element_type),
					makeArrayResult(array, CurrentMemoryContext), false};
}

/* Add an argument, and return its name in the statement. */
char *
sql_param(SqlParams *params, SqlArg arg)
{
	Size size = (params->count + 2) * sizeof(SqlArg);

	params->args = params->args ? repalloc(params->args, size) : palloc(size);
	params->args[params->count++] = arg;
	params->args[params->count] = *NO_SQL_ARGS;
	return psprintf("$%d", params->count);
}

typedef struct CallbackReceiver
{
	DestReceiver receiver;
	RowCallback callback;
	void *arg;
	MemoryContext row_context;
} CallbackReceiver;

static bool
receive_row(TupleTableSlot *row, DestReceiver *receiver)
{
	CallbackReceiver *self = (CallbackReceiver *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(self->row_context);

	slot_getallattrs(row);
	self->callback(row, self->arg);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(self->row_context);
	return true;
}

/* It stops after "most_rows", unless that is 0. */
static uint64
run_up_to(uint64 most_rows, EphemeralNamedRelation rows, const char *sql,
		  const SqlArg *args, QueryMode mode, RowCallback callback, void *arg)
{
	CallbackReceiver receiver = {*None_Receiver, callback, arg, NULL};
	SPIExecuteOptions options = {
		.read_only = mode != QUERY_WRITE, .tcount = most_rows, .dest = &receiver.receiver};
	Oid *types;
	SPIPlanPtr plan;
	int nargs = 0;
	int status;
	uint64 processed;

	SPI_connect();
	if (rows != NULL)
		SPI_register_relation(rows);
	while (OidIsValid(args[nargs].type))
		nargs++;
	types = palloc(nargs * sizeof(Oid));
	options.params = nargs > 0 ? makeParamList(nargs) : NULL; /* Citus needs NULL */
	for (int i = 0; i < nargs; i++)
	{
		types[i] = args[i].type;
		options.params->params[i] = (ParamExternData){args[i].value, args[i].isnull,
													  PARAM_FLAG_CONST, args[i].type};
	}
	if (callback != NULL)
	{
		receiver.receiver.receiveSlot = receive_row;
		receiver.row_context = AllocSetContextCreate(
			CurrentMemoryContext, "reorg_guard row", ALLOCSET_DEFAULT_SIZES);
	}

	if (mode == QUERY_READ_LATEST)
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetLatestSnapshot());
	}

	/* Constants prune partitions and travel to shards. Callbacks rule out workers. */
	plan = SPI_prepare_cursor(sql, nargs, types, CURSOR_OPT_CUSTOM_PLAN);
	status = plan ? SPI_execute_plan_extended(plan, &options) : SPI_result;
	if (status < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(status));
	processed = SPI_processed;
	if (mode == QUERY_READ_LATEST)
		PopActiveSnapshot();
	SPI_finish();
	return processed;
}

/* The statement can read these rows, if any are given, as a table of their name. */
uint64
query_run_over(EphemeralNamedRelation rows, const char *sql, const SqlArg *args,
			   QueryMode mode, RowCallback callback, void *arg)
{
	return run_up_to(0, rows, sql, args, mode, callback, arg);
}

/* Run one statement as the current user. Returns the number of rows. */
uint64
query_run(const char *sql, const SqlArg *args, QueryMode mode, RowCallback callback,
		  void *arg)
{
	return query_run_over(NULL, sql, args, mode, callback, arg);
}

static void
note_row(TupleTableSlot *row, void *found)
{
	*(bool *) found = true;
}

/* With LIMIT 1 the planner might bet on meeting a row early in a sequential scan. */
bool
query_finds_row(const char *sql, const SqlArg *args, QueryMode mode)
{
	bool found = false;

	(void) run_up_to(1, NULL, sql, args, mode, note_row, &found);
	return found;
}

/* Run a statement on the extension's own objects, with its owner's rights. */
void
private_run(const char *sql, const SqlArg *args, RowCallback callback, void *arg)
{
	Identity caller = become_extension_owner();

	query_run(sql, args, QUERY_WRITE, callback, arg);
	resume_identity(caller);
}

typedef struct Answer
{
	MemoryContext context;
	char *string;
	int64 number;
} Answer;

static void
keep_value(TupleTableSlot *row, void *arg)
{
	Answer *value = arg;

	if (row->tts_isnull[0])
		return;
	if (TupleDescAttr(row->tts_tupleDescriptor, 0)->atttypid == INT8OID)
		value->number = DatumGetInt64(row->tts_values[0]);
	else
		value->string =
			MemoryContextStrdup(value->context, TextDatumGetCString(row->tts_values[0]));
}

char *
query_string(const char *sql, const SqlArg *args, QueryMode mode)
{
	Answer value = {CurrentMemoryContext, NULL, -1};

	query_run(sql, args, mode, keep_value, &value);
	return value.string;
}

char *
private_string(const char *sql, const SqlArg *args)
{
	Answer value = {CurrentMemoryContext, NULL, -1};

	private_run(sql, args, keep_value, &value);
	return value.string;
}

/* -1 for NULL. */
int64
private_int64(const char *sql, const SqlArg *args)
{
	Answer value = {CurrentMemoryContext, NULL, -1};

	private_run(sql, args, keep_value, &value);
	return value.number;
}

typedef struct Numbers
{
	MemoryContext context;
	Int64List list;
} Numbers;

static void
keep_number(TupleTableSlot *row, void *arg)
{
	Numbers *numbers = arg;

	MemoryContextSwitchTo(numbers->context);
	int64s_append(&numbers->list, DatumGetInt64(row->tts_values[0]));
}

Int64List
private_int64s(const char *sql, const SqlArg *args)
{
	Numbers numbers = {CurrentMemoryContext};

	private_run(sql, args, keep_number, &numbers);
	return numbers.list;
}

/*
 * In a trigger: see all that is committed and what the statement has written itself,
 * but nothing that its triggers have. The caller pops it.
 */
void
push_snapshot_before_triggers(void)
{
	CommandId statement = GetActiveSnapshot()->curcid;

	PushCopiedSnapshot(GetLatestSnapshot());
	GetActiveSnapshot()->curcid = statement + 1;
}

char *
qualified_name(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		return pstrdup("(dropped)");
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

/* It changes whenever a transaction that wrote something ends, in any database. */
uint64
transactions_ended(void)
{
	return GetLatestSnapshot()->snapXactCompletionCount;
}
