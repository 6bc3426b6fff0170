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
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/multirangetypes.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/patience.h"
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

/* As an int8multirange. */
SqlArg
heights_arg(Int64List ascending)
{
	TypeCacheEntry *range_type = lookup_type_cache(INT8RANGEOID, TYPECACHE_RANGE_INFO);
	RangeType **ranges = palloc(ascending.count * sizeof(RangeType *));
	int count = 0;

	for (int first = 0, next = 1; first < ascending.count; first = next++)
	{
		RangeBound lower = {Int64GetDatum(ascending.items[first]), .inclusive = true,
							.lower = true};
		RangeBound upper = {0};

		while (next < ascending.count &&
			   ascending.items[next] == ascending.items[next - 1] + 1)
			next++;
		upper.val = Int64GetDatum(ascending.items[next - 1] + 1);
		ranges[count++] = serialize_range(range_type, &lower, &upper);
	}
	return pointer_arg(INT8MULTIRANGEOID,
					   make_multirange(INT8MULTIRANGEOID, range_type, count, ranges));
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

typedef struct KeptPlan
{
	const char *sql;
	SPIPlanPtr plan;
} KeptPlan;

typedef struct Run
{
	const char *sql;
	const SqlArg *args;
	QueryMode mode;
	RowCallback callback;
	void *arg;
	EphemeralNamedRelation rows;
	uint64 most_rows; /* 0 for all */
	bool keeps_plan;  /* "sql" is a literal, always given arguments of the same types */
	SPIExecuteOptions options;
	int nargs;
} Run;

static SPIPlanPtr
prepare(const Run *run, int options)
{
	Oid *types = palloc(run->nargs * sizeof(Oid));
	SPIPlanPtr plan;

	for (int i = 0; i < run->nargs; i++)
		types[i] = run->args[i].type;
	plan = SPI_prepare_cursor(run->sql, run->nargs, types, options);
	if (plan == NULL)
		elog(ERROR, "could not prepare \"%s\": %s", run->sql,
			 SPI_result_code_string(SPI_result));
	return plan;
}

static SPIPlanPtr
kept_plan(const Run *run)
{
	static HTAB *plans = NULL;
	HASHCTL control = {.keysize = sizeof(const char *), .entrysize = sizeof(KeptPlan)};
	const KeptPlan *kept;
	SPIPlanPtr plan;

	if (plans == NULL)
		plans = hash_create("reorg_guard plans", 64, &control, HASH_ELEM | HASH_BLOBS);
	kept = hash_search(plans, &run->sql, HASH_FIND, NULL);
	if (kept != NULL)
		return kept->plan;
	plan = prepare(run, CURSOR_OPT_GENERIC_PLAN);
	SPI_keepplan(plan);
	((KeptPlan *) hash_search(plans, &run->sql, HASH_ENTER, NULL))->plan = plan;
	return plan;
}

/* Planning is part of it, since that may ask a shard too. */
static void
plan_and_execute(void *arg)
{
	Run *run = arg;

	/* Constants prune partitions and travel to shards. Callbacks rule out workers. */
	SPIPlanPtr plan =
		run->keeps_plan ? kept_plan(run) : prepare(run, CURSOR_OPT_CUSTOM_PLAN);
	int status = SPI_execute_plan_extended(plan, &run->options);

	if (status < 0)
		elog(ERROR, "could not run \"%s\": %s", run->sql, SPI_result_code_string(status));
}

static uint64
execute(Run run)
{
	CallbackReceiver receiver = {*None_Receiver, run.callback, run.arg, NULL};
	ParamListInfo params;
	uint64 processed;

	SPI_connect();
	if (run.rows != NULL)
		SPI_register_relation(run.rows);
	while (OidIsValid(run.args[run.nargs].type))
		run.nargs++;
	params = run.nargs > 0 ? makeParamList(run.nargs) : NULL; /* Citus needs NULL */
	for (int i = 0; i < run.nargs; i++)
		params->params[i] = (ParamExternData){run.args[i].value, run.args[i].isnull,
											  PARAM_FLAG_CONST, run.args[i].type};
	run.options = (SPIExecuteOptions){.params = params,
									  .read_only = run.mode != QUERY_WRITE,
									  .tcount = run.most_rows,
									  .dest = &receiver.receiver};
	if (run.callback != NULL)
	{
		receiver.receiver.receiveSlot = receive_row;
		receiver.row_context = AllocSetContextCreate(
			CurrentMemoryContext, "reorg_guard row", ALLOCSET_DEFAULT_SIZES);
	}

	if (run.mode == QUERY_READ_LATEST)
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetLatestSnapshot());
	}

	run_within_patience(table_being_touched(), plan_and_execute, &run);
	processed = SPI_processed;
	if (run.mode == QUERY_READ_LATEST)
		PopActiveSnapshot();
	SPI_finish();
	return processed;
}

/* The statement can read these rows, if any are given, as a table of their name. */
uint64
query_run_over(EphemeralNamedRelation rows, const char *sql, const SqlArg *args,
			   QueryMode mode, RowCallback callback, void *arg)
{
	return execute((Run){sql, args, mode, callback, arg, rows});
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

	(void) execute((Run){sql, args, mode, note_row, &found, .most_rows = 1});
	return found;
}

static void
run_privately(const char *sql, const SqlArg *args, QueryMode mode, RowCallback callback,
			  void *arg)
{
	Identity caller = become_extension_owner();

	(void) execute((Run){sql, args, mode, callback, arg, .keeps_plan = true});
	resume_identity(caller);
}

/*
 * Run a statement on the extension's own objects, with its owner's rights. "sql" must be a
 * literal, here and in the other private_ functions, since its plan is kept by its address.
 */
void
private_run(const char *sql, const SqlArg *args, RowCallback callback, void *arg)
{
	run_privately(sql, args, QUERY_WRITE, callback, arg);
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

/* The same, with the calling query's snapshot. */
int64
private_read_int64(const char *sql, const SqlArg *args)
{
	Answer value = {CurrentMemoryContext, NULL, -1};

	run_privately(sql, args, QUERY_READ, keep_value, &value);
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

/* A signal handler may call this. */
int
trigger_depth(void)
{
	LOCAL_FCINFO(call, 0);

	InitFunctionCallInfoData(*call, NULL, 0, InvalidOid, NULL, NULL);
	return DatumGetInt32(pg_trigger_depth(call));
}

/* It changes whenever a transaction that wrote something ends, in any database. */
uint64
transactions_ended(void)
{
	return GetLatestSnapshot()->snapXactCompletionCount;
}
