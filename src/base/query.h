/*
 * query.h
 *	  Run SQL from C.
 */
#ifndef REORG_BASE_QUERY_H
#define REORG_BASE_QUERY_H

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/queryenvironment.h"

#include "base/int64_list.h"
#include "base/store.h"

typedef struct SqlArg
{
	Oid type;
	Datum value;
	bool isnull;
} SqlArg;

#define SQL_ARGS(...) ((const SqlArg[]){__VA_ARGS__, {InvalidOid, 0, true}})
#define NO_SQL_ARGS ((const SqlArg[]){{InvalidOid, 0, true}})

static inline SqlArg
int64_arg(int64 value)
{
	return (SqlArg){INT8OID, Int64GetDatum(value), false};
}

static inline SqlArg
oid_arg(Oid value)
{
	return (SqlArg){OIDOID, ObjectIdGetDatum(value), false};
}

static inline SqlArg
bool_arg(bool value)
{
	return (SqlArg){BOOLOID, BoolGetDatum(value), false};
}

static inline SqlArg
pointer_arg(Oid type, const void *value)
{
	return (SqlArg){type, PointerGetDatum(value), value == NULL};
}

static inline SqlArg
string_arg(const char *value)
{
	return pointer_arg(TEXTOID, value ? cstring_to_text(value) : NULL);
}

extern SqlArg int64s_arg(Int64List list);
extern SqlArg heights_arg(Int64List ascending);
extern SqlArg built_array_arg(ArrayBuildState *array);

/* Arguments that are gathered as their statement is built. */
typedef struct SqlParams
{
	SqlArg *args;
	int count;
} SqlParams;

extern char *sql_param(SqlParams *params, SqlArg arg);

/* Called in a memory context that is reset for each row. */
typedef void (*RowCallback)(TupleTableSlot *row, void *arg);

typedef enum QueryMode
{
	QUERY_WRITE,	  /* as any statement of this transaction */
	QUERY_READ,		  /* with the calling query's snapshot */
	QUERY_READ_LATEST /* seeing all that is committed now, at any isolation level */
} QueryMode;

extern uint64 query_run(const char *sql, const SqlArg *args, QueryMode mode,
						RowCallback callback, void *arg);
extern uint64 query_run_over(EphemeralNamedRelation rows, const char *sql,
							 const SqlArg *args, QueryMode mode, RowCallback callback,
							 void *arg);
extern bool query_finds_row(const char *sql, const SqlArg *args, QueryMode mode);
extern char *query_string(const char *sql, const SqlArg *args, QueryMode mode);
extern void private_run(const char *sql, const SqlArg *args, RowCallback callback,
						void *arg);
extern char *private_string(const char *sql, const SqlArg *args);
extern int64 private_int64(const char *sql, const SqlArg *args);
extern int64 private_read_int64(const char *sql, const SqlArg *args);
extern Int64List private_int64s(const char *sql, const SqlArg *args);

extern char *qualified_name(Oid relid);
extern int trigger_depth(void);
extern uint64 transactions_ended(void);
extern void push_snapshot_before_triggers(void);

#endif
