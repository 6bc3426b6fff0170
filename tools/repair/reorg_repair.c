/*
 * reorg_repair.c
 *	  Load missing heights again, by running the user's loader on each range.
 *
 * It keeps no state of its own. A range is listed from the moment that it is
 * cleared until it is confirmed, so this program may be killed at any time.
 */
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "session.h"

#define USAGE_STATUS 2
#define DEFAULT_BATCH_SIZE "1000"

/* No notification says that the loader has passed a range. */
#define POLL_MS 1000
#define SHORTEST_BACK_OFF_MS 250
#define LONGEST_BACK_OFF_MS 32000
#define OPTION_HELP 256

static const char usage[] =
	"Usage: reorg_repair [OPTION]... --chain NAME --table TABLE... -- COMMAND "
	"[ARGUMENT]...\n"
	"Clear each missing range of the tables, run the command on it, and confirm it if "
	"that\n"
	"exits with 0. In its arguments, {from}, {to} and {chain} are replaced.\n"
	"\n"
	"  -d, --dbname=CONNINFO    the database; the PG* variables apply as for psql\n"
	"  -h, --host=HOST          the server's host, or the folder of its socket\n"
	"  -p, --port=PORT          its port\n"
	"  -U, --username=ROLE      the role to connect as\n"
	"  -c, --chain=NAME         the chain\n"
	"  -t, --table=TABLE        a table that the command writes; give one for each\n"
	"  -b, --batch-size=N       the most heights for one command "
	"(default " DEFAULT_BATCH_SIZE ")\n"
	"  -1, --once               make one round, and exit with 1 if anything failed\n"
	"      --help               show this\n";

static Session session;
static char **command;
static const char *batch_size = DEFAULT_BATCH_SIZE;
static bool once = false;

static bool
repair_range(const char *from, const char *to)
{
	Placeholders values = {from, to, session.chain};
	PGresult *ticket = session_query(
		&session, "SELECT reorg_clear(" TABLES ", $3, $4, " CHAIN ")", from, to, NULL);
	PGresult *confirmed = NULL;
	bool succeeded;

	/* If the session ended meanwhile this fails, as it should: a twin may have been at
	 * work. */
	if (ticket != NULL && command_succeeds(command, values))
		confirmed = session_query(&session,
								  "SELECT min(reorg_confirm(tbl, $3, $4, $5, " CHAIN "))"
								  " FROM (SELECT DISTINCT unnest(" TABLES ")) tables (tbl)",
								  from, to, PQgetvalue(ticket, 0, 0));
	if (confirmed != NULL)
		report("heights %s to %s: loaded, and %s confirmed", from, to,
			   PQgetvalue(confirmed, 0, 0));

	/* Nothing is confirmed while the command's node is on another branch, so back off. */
	succeeded =
		confirmed != NULL && (once || strcmp(PQgetvalue(confirmed, 0, 0), "0") != 0);
	PQclear(ticket);
	PQclear(confirmed);
	return succeeded;
}

/* The lowest batch above a height. It is read anew each time: a command may take long. */
static PGresult *
next_batch(const char *above)
{
	return session_query(&session,
						 "SELECT low, least(to_height, low + $4 - 1), to_height"
						 " FROM reorg_repairable(" TABLES ", " CHAIN
						 "), greatest(from_height, $3::bigint + 1) low"
						 " WHERE low <= to_height ORDER BY 1 LIMIT 1",
						 above, batch_size, NULL);
}

/* After a failure it goes on with the next range, which one bad block must not starve. */
static bool
make_round(void)
{
	PGresult *batch = session_open(&session) ? next_batch("-1") : NULL;
	bool all_succeeded = true;

	while (PQntuples(batch) > 0)
	{
		PGresult *done = batch;
		bool succeeded = repair_range(PQgetvalue(done, 0, 0), PQgetvalue(done, 0, 1));

		all_succeeded &= succeeded;
		batch = PQstatus(session.connection) == CONNECTION_OK
					? next_batch(PQgetvalue(done, 0, succeeded ? 1 : 2))
					: NULL;
		PQclear(done);
	}
	all_succeeded &= batch != NULL;
	PQclear(batch);
	return all_succeeded;
}

__attribute__((noreturn)) static void
refuse_usage(const char *why)
{
	if (why != NULL)
		report("%s", why);
	(void) fputs("Try \"reorg_repair --help\".\n", stderr);
	exit(USAGE_STATUS);
}

static void
read_options(int argc, char **argv)
{
	static const struct option options[] = {{"dbname", required_argument, NULL, 'd'},
											{"chain", required_argument, NULL, 'c'},
											{"table", required_argument, NULL, 't'},
											{"batch-size", required_argument, NULL, 'b'},
											{"once", no_argument, NULL, '1'},
											{"host", required_argument, NULL, 'h'},
											{"port", required_argument, NULL, 'p'},
											{"username", required_argument, NULL, 'U'},
											{"help", no_argument, NULL, OPTION_HELP},
											{NULL, 0, NULL, 0}};
	char *end;
	int option;

	session.tables = (const char **) calloc(argc, sizeof(char *));
	if (session.tables == NULL)
		refuse_usage("out of memory");
	while ((option = getopt_long(argc, argv, "+d:h:p:U:c:t:b:1", options, NULL)) != -1)
	{
		if (option == 'd')
			session.conninfo = optarg;
		else if (option == 'c')
			session.chain = optarg;
		else if (option == 't')
			session.tables[session.ntables++] = optarg;
		else if (option == 'b')
			batch_size = optarg;
		else if (option == '1')
			once = true;
		else if (option == 'h')
			session.host = optarg;
		else if (option == 'p')
			session.port = optarg;
		else if (option == 'U')
			session.user = optarg;
		else if (option == OPTION_HELP)
			exit(fputs(usage, stdout) == EOF ? EXIT_FAILURE : EXIT_SUCCESS);
		else
			refuse_usage(NULL);
	}
	command = argv + optind;

	if (session.chain == NULL)
		refuse_usage("name the chain with --chain");
	if (session.ntables == 0)
		refuse_usage("name each table that the command writes with --table");
	if (command[0] == NULL)
		refuse_usage("give the command that loads a range, after --");
	if (strtol(batch_size, &end, 10) < 1 || *end != '\0')
		refuse_usage("--batch-size must be a number, 1 or more");
}

/* A mistake in the options ends the program. Later failures are retried. */
static bool
can_start(void)
{
	PGresult *batch;

	if (!command_exists(command, (Placeholders){"0", "0", session.chain}) ||
		!session_open(&session))
		return false;
	batch = next_batch("-1");
	PQclear(batch);
	return batch != NULL;
}

static void
stop(int signal_number)
{
	_exit(once ? EXIT_FAILURE : EXIT_SUCCESS);
}

int
main(int argc, char **argv)
{
	struct sigaction stopping = {.sa_handler = stop};
	int back_off_ms = SHORTEST_BACK_OFF_MS;

	read_options(argc, argv);
	(void) sigaction(SIGTERM, &stopping, NULL);
	(void) sigaction(SIGINT, &stopping, NULL);
	if (!can_start())
		return EXIT_FAILURE;
	if (once)
		return make_round() ? EXIT_SUCCESS : EXIT_FAILURE;

	for (;;)
	{
		if (make_round())
		{
			back_off_ms = SHORTEST_BACK_OFF_MS;
			session_wait(&session, POLL_MS);
			continue;
		}
		(void) poll(NULL, 0, back_off_ms);
		if (back_off_ms < LONGEST_BACK_OFF_MS)
			back_off_ms *= 2;
	}
}
