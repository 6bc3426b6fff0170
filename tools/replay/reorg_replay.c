/*
 * reorg_replay.c
 *	  Record the headers in a file, and print each chain's head and histogram.
 *
 * The whole file is one transaction, so a bad line leaves nothing behind.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <libpq-fe.h>

#include "header_file.h"
#include "header_run.h"
#include "options.h"

#define HEADERS_BETWEEN_UPDATES 1000

/* A shorter run is not worth a savepoint. */
#define MIN_ARRAY_LENGTH 16

typedef struct Chain
{
	char *name; /* in the file */
	char *stored_name;
} Chain;

typedef struct Replay
{
	PGconn *connection;
	Chain *chains; /* in the order met */
	int nchains;
	HeaderRun run; /* read, and not sent yet */
	long line;	   /* of the header that an error would be about, or 0 */
	long headers;
	long file_bytes;
	bool shows_progress;
} Replay;

static ReplayOptions options;
static Replay replay;
static HeaderFile headers;

static void
clear_progress(void)
{
	if (replay.shows_progress)
		(void) fputs("\r\033[K", stderr);
}

__attribute__((format(printf, 1, 2), noreturn)) static void
die(const char *format, ...)
{
	va_list args;

	clear_progress();
	(void) fputs("reorg_replay: ", stderr);
	va_start(args, format);
	(void) vfprintf(stderr, format, args);
	va_end(args);
	(void) fputs(replay.headers > 0 ? "\nNothing was recorded.\n" : "\n", stderr);
	exit(EXIT_FAILURE);
}

static PGresult *
checked(PGresult *result)
{
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
	char place[32] = "";

	if (PQresultStatus(result) == PGRES_TUPLES_OK ||
		PQresultStatus(result) == PGRES_COMMAND_OK)
		return result;
	if (replay.line > 0)
		(void) snprintf(place, sizeof(place), "line %ld: ", replay.line);
	die("%s: %s%s%s%s", options.path, place,
		message ? message : PQerrorMessage(replay.connection), hint ? "\nHint: " : "",
		hint ? hint : "");
}

static PGresult *
query(const char *sql, int count, const char *const *values)
{
	return checked(
		PQexecParams(replay.connection, sql, count, NULL, values, NULL, NULL, 0));
}

static void
connect_to_database(void)
{
	const char *keywords[] = {
		"host", "port", "user", "dbname", "client_encoding", "fallback_application_name",
		NULL};
	const char *values[] = {options.host, options.port,	  options.user, options.conninfo,
							"UTF8",		  "reorg_replay", NULL};
	PGresult *installed;

	replay.connection = PQconnectdbParams(keywords, values, true);
	if (PQstatus(replay.connection) != CONNECTION_OK)
		die("%s", PQerrorMessage(replay.connection));

	PQclear(checked(PQexec(replay.connection, "BEGIN; SET LOCAL TimeZone = 'UTC'")));
	installed =
		query("SELECT set_config('search_path', extnamespace::regnamespace::text, true)"
			  " FROM pg_extension WHERE extname = 'reorg_guard'",
			  0, NULL);
	if (PQntuples(installed) == 0)
		die("database \"%s\" lacks the extension\nHint: CREATE EXTENSION reorg_guard;",
			PQdb(replay.connection));
	PQclear(installed);
	PQclear(checked(PQprepare(
		replay.connection, "record",
		"SELECT FROM reorg_record_block($1, $2, $3::text, $4, $5, $6)", 0, NULL)));
}

static void
add_chain_unless_it_exists(const char *name)
{
	const char *values[] = {name, options.fork_choice ? options.fork_choice : "latest"};
	PGresult *existing =
		query("SELECT fork_choice FROM reorg_status WHERE chain = $1", 1, values);

	if (PQntuples(existing) == 0)
		PQclear(query("SELECT reorg_add_chain($1, fork_choice => $2)", 2, values));
	else if (options.fork_choice &&
			 strcmp(PQgetvalue(existing, 0, 0), options.fork_choice) != 0)
		die("chain \"%s\" exists, with fork choice %s\nHint: Change it with "
			"reorg_alter_chain(), "
			"or name another chain with --chain.",
			name, PQgetvalue(existing, 0, 0));
	PQclear(existing);
}

/* A name past the extension's limit keeps its start, and ends in a hash of the whole. */
static char *
storable_name(const char *name)
{
	PGresult *result =
		query("SELECT CASE WHEN octet_length($1::text) <= 63 THEN $1 ELSE"
			  " left($1, CASE length($1) WHEN octet_length($1) THEN 54 ELSE 13 END)"
			  " || '~' || left(md5($1), 8) END",
			  1, &name);
	char *stored = strdup(PQgetvalue(result, 0, 0));

	PQclear(result);
	if (stored != NULL && strcmp(stored, name) != 0)
		(void) fprintf(stderr, "reorg_replay: chain \"%s\" is stored as \"%s\"\n", name,
					   stored);
	return stored;
}

/* Returns the name by which the database knows it. */
static const char *
meet_chain(const char *name)
{
	Chain chain;

	for (int i = replay.nchains - 1; i >= 0; i--)
		if (strcmp(replay.chains[i].name, name) == 0)
			return replay.chains[i].stored_name;

	chain = (Chain){strdup(name), storable_name(name)};
	replay.chains = realloc(replay.chains, (replay.nchains + 1) * sizeof(Chain));
	if (replay.chains == NULL || chain.name == NULL || chain.stored_name == NULL)
		die("out of memory");
	replay.chains[replay.nchains++] = chain;
	add_chain_unless_it_exists(chain.stored_name);
	return chain.stored_name;
}

static void
count_recorded(int count)
{
	long updates = replay.headers / HEADERS_BETWEEN_UPDATES;

	replay.headers += count;
	if (!replay.shows_progress || replay.headers / HEADERS_BETWEEN_UPDATES == updates)
		return;
	(void) fprintf(stderr, "\r%ld headers", replay.headers);
	if (replay.file_bytes > 0)
		(void) fprintf(stderr, " (%ld%%)",
					   100 * headers.text.bytes_read / replay.file_bytes);
}

/* False, with nothing changed, if any header is refused. */
static bool
record_as_arrays(const char *chain, const HeaderRun *run)
{
	char *values[HEADER_FIELDS] = {[FIELD_CHAIN] = (char *) chain};
	PGresult *result;
	bool recorded;

	for (int field = FIELD_HEIGHT; field < HEADER_FIELDS; field++)
		if ((values[field] = run_array(run, field)) == NULL)
			die("out of memory");

	PQclear(query("SAVEPOINT run", 0, NULL));
	result = PQexecParams(
		replay.connection,
		"SELECT count(*) FROM reorg_record_blocks($1, $2, $3::text[], $4, $5, $6)",
		HEADER_FIELDS, NULL, (const char **) values, NULL, NULL, 0);
	recorded = PQresultStatus(result) == PGRES_TUPLES_OK;
	if (PQstatus(replay.connection) != CONNECTION_OK)
		checked(result);
	PQclear(result);
	PQclear(query(recorded ? "RELEASE run" : "ROLLBACK TO run", 0, NULL));

	for (int field = FIELD_HEIGHT; field < HEADER_FIELDS; field++)
		free(values[field]);
	return recorded;
}

/* This way an error is known to be one line's. */
static void
record_singly(const char *chain, const HeaderRun *run)
{
	for (int i = 0; i < run->count; i++)
	{
		const char *values[HEADER_FIELDS];

		memcpy(values, run->headers[i].values, sizeof(values));
		values[FIELD_CHAIN] = chain;
		replay.line = run->headers[i].line;
		PQclear(checked(PQexecPrepared(replay.connection, "record", HEADER_FIELDS, values,
									   NULL, NULL, 0)));
		count_recorded(1);
	}
}

static void
record_run(HeaderRun *run)
{
	const char *chain;

	if (run->count == 0)
		return;
	replay.line = run->headers[0].line;
	chain = meet_chain(run->headers[0].values[FIELD_CHAIN]);
	if (run->count >= MIN_ARRAY_LENGTH && record_as_arrays(chain, run))
		count_recorded(run->count);
	else
		record_singly(chain, run);
	replay.line = 0;
	run_clear(run);
}

static void
record_headers(void)
{
	HeaderRun *run = &replay.run;

	while (header_file_next(&headers))
	{
		if (options.chain != NULL)
			headers.values[FIELD_CHAIN] = options.chain;
		if (!run_continues(run, headers.values[FIELD_CHAIN]))
			record_run(run);
		if (!run_add(run, headers.values, headers.source.line))
			die("out of memory");
	}
	record_run(run);
	if (headers.source.error[0] != '\0')
		die("%s: %s", options.path, headers.source.error);
	if (replay.headers == 0)
		die("%s: it holds no headers", options.path);
	clear_progress();
}

static void
print_field(const char *value, char after)
{
	if (strpbrk(value, ",\"\r\n") == NULL)
		(void) fputs(value, stdout);
	else
	{
		putchar('"');
		for (; *value != '\0'; value++)
			printf(*value == '"' ? "\"%c" : "%c", *value);
		putchar('"');
	}
	putchar(after);
}

static void
print_results(void)
{
	enum
	{
		PRINTED_COLUMNS = 5
	};

	puts("chain,fork_choice,final_height,final_head,depth_histogram");
	for (int i = 0; i < replay.nchains; i++)
	{
		PGresult *result =
			query("SELECT $2::text, fork_choice, tip_height, tip_hash,"
				  " (SELECT string_agg(depth || ':' || reorgs, ' ') FROM "
				  "reorg_depth_histogram($1)),"
				  " CASE WHEN state IN ('waiting', 'halted') THEN reason END"
				  " FROM reorg_status WHERE chain = $1",
				  2, (const char *[]){replay.chains[i].stored_name, replay.chains[i].name});

		for (int column = 0; column < PRINTED_COLUMNS; column++)
			print_field(PQgetvalue(result, 0, column),
						column < PRINTED_COLUMNS - 1 ? ',' : '\n');
		if (!PQgetisnull(result, 0, PRINTED_COLUMNS))
			(void) fprintf(stderr, "reorg_replay: warning: %s\n",
						   PQgetvalue(result, 0, PRINTED_COLUMNS));
		PQclear(result);
	}
}

/* Its parents may only have a name that we do not know. */
static void
mention_checkpoints(void)
{
	if (headers.source.has_field[FIELD_PARENT] || options.columns.is_skipped[FIELD_PARENT])
		return;
	(void) fprintf(
		stderr,
		"reorg_replay: there is no %s \"parent_hash\", so the headers are checkpoints\n"
		"Hint: Name it with --column parent_hash=NAME, or confirm with --skip "
		"parent_hash.\n",
		headers.source.noun);
}

/* The state alone would miss those below the tip, which hold up no head. */
static bool
report_waiting(void)
{
	bool is_any = false;

	for (int i = 0; i < replay.nchains; i++)
	{
		PGresult *result =
			query("SELECT count(*), min(height) FROM reorg_blocks"
				  " WHERE chain = $1 AND status = 'waiting'"
				  " HAVING count(*) > 0 OR"
				  " (SELECT state FROM reorg_status WHERE chain = $1) = 'waiting'",
				  1, (const char *[]){replay.chains[i].stored_name});

		if (PQntuples(result) > 0 && PQgetisnull(result, 0, 1))
			(void) fprintf(stderr,
						   "reorg_replay: chain \"%s\" is left waiting for a parent\n",
						   replay.chains[i].name);
		else if (PQntuples(result) > 0)
			(void) fprintf(stderr,
						   "reorg_replay: chain \"%s\" has %s of its headers left waiting, "
						   "from height %s\n",
						   replay.chains[i].name, PQgetvalue(result, 0, 0),
						   PQgetvalue(result, 0, 1));
		is_any |= PQntuples(result) > 0;
		PQclear(result);
	}
	return is_any;
}

static void
open_file(void)
{
	FILE *file = strcmp(options.path, "-") == 0 ? stdin : fopen(options.path, "rb");
	struct stat status;

	if (file == NULL)
		die("%s: %s", options.path, strerror(errno));
	if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode))
		replay.file_bytes = status.st_size;
	if (!header_file_open(&headers, file, &options.columns))
		die("%s: %s", options.path, headers.source.error);
}

int
main(int argc, char **argv)
{
	int status = EXIT_SUCCESS;

	parse_replay_options(&options, argc, argv);
	open_file();
	connect_to_database();

	replay.shows_progress = isatty(STDERR_FILENO);
	record_headers();
	mention_checkpoints();
	print_results();
	if (options.fails_on_waiting && report_waiting())
		status = WAITING_STATUS;
	PQclear(query(options.dry_run ? "ROLLBACK" : "COMMIT", 0, NULL));
	PQfinish(replay.connection);
	return fflush(stdout) == 0 ? status : EXIT_FAILURE;
}
