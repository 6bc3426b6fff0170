/*
 * api.c
 *	  The SQL functions that take a URL, whose arguments must not reach the log.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "base/gate.h"
#include "base/version.h"
#include "node/protocol.h"

/* The arguments that are checked here. Each function has ca_file after cookie_file. */
#define FOLLOW_PROTOCOL 2
#define FOLLOW_COOKIE_FILE 6
#define FOLLOW_URL_FILE 16
#define ENDPOINT_COOKIE_FILE 4
#define ENDPOINT_URL_FILE 10

static void
check_files(FunctionCallInfo fcinfo, int cookie_file, int url_file)
{
	/* The cookie is sent to the URL, so this is a way to read the server's files. */
	if ((!PG_ARGISNULL(cookie_file) || !PG_ARGISNULL(cookie_file + 1) ||
		 !PG_ARGISNULL(url_file)) &&
		!has_privs_of_role(GetUserId(), ROLE_PG_READ_SERVER_FILES))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to name a file on the server"),
						errhint("cookie_file, ca_file and url_file need the role "
								"pg_read_server_files.")));
}

static Datum
follow(FunctionCallInfo fcinfo)
{
	require_current_schema();
	if (!PG_ARGISNULL(FOLLOW_PROTOCOL))
		(void) protocol_by_name(name_arg(fcinfo, FOLLOW_PROTOCOL, "protocol"));
	check_files(fcinfo, FOLLOW_COOKIE_FILE, FOLLOW_URL_FILE);
	return call_private_twin(fcinfo);
}

static Datum
add_endpoint(FunctionCallInfo fcinfo)
{
	require_current_schema();
	check_files(fcinfo, ENDPOINT_COOKIE_FILE, ENDPOINT_URL_FILE);
	return call_private_twin(fcinfo);
}

static Datum
call_quietly(PGFunction function, FunctionCallInfo fcinfo)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile Datum result = 0;

	PG_TRY();
	{
		result = function(fcinfo);
	}
	PG_CATCH();
	{
		ErrorData *error;

		/* The server logs the statement that failed, and its context may quote it. */
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		error->hide_stmt = true;
		error->context = NULL;
		ReThrowError(error);
	}
	PG_END_TRY();
	return result;
}

SQL_FUNCTION(reorg_follow);

Datum
reorg_follow(PG_FUNCTION_ARGS)
{
	return call_quietly(follow, fcinfo);
}

SQL_FUNCTION(reorg_add_endpoint);

Datum
reorg_add_endpoint(PG_FUNCTION_ARGS)
{
	return call_quietly(add_endpoint, fcinfo);
}
