/*
 * api.c
 *	  reorg_follow(), whose arguments must not reach the log.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "base/gate.h"
#include "node/protocol.h"

/* The arguments of reorg_follow() that are checked here. */
enum
{
	ARG_PROTOCOL = 2,
	ARG_COOKIE_FILE = 6,
	ARG_CA_FILE = 7
};

static Datum
follow(FunctionCallInfo fcinfo)
{
	(void) protocol_by_name(name_arg(fcinfo, ARG_PROTOCOL, "protocol"));

	/* The cookie is sent to the URL, so this is a way to read the server's files. */
	if ((!PG_ARGISNULL(ARG_COOKIE_FILE) || !PG_ARGISNULL(ARG_CA_FILE)) &&
		!has_privs_of_role(GetUserId(), ROLE_PG_READ_SERVER_FILES))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to name a file on the server"),
				 errhint("cookie_file and ca_file need the role pg_read_server_files.")));
	return call_private_twin(fcinfo);
}

SQL_FUNCTION(reorg_follow);

Datum
reorg_follow(PG_FUNCTION_ARGS)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile Datum result = 0;

	PG_TRY();
	{
		result = follow(fcinfo);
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
