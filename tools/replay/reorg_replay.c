/*
 * reorg_replay.c
 *	  Record the headers in a CSV file, and print each chain's head and histogram.
 *
 * The whole file is one transaction, so a bad line leaves nothing behind.
 */
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <libpq-fe.h>

#include "header_file.h"

#define HEADERS_BETWEEN_UPDATES 1000
#define USAGE_STATUS 2

static const char usage[] =
	"Usage: reorg_replay [OPTION]... FILE\n"
	"Record the block headers in a CSV file, or in standard input if FILE is -.\n"
	"Its columns are height, hash and parent_hash, and optionally chain, work and time.\n"
	"\n"
	"  -d, --dbname=CONNINFO    the database; the PG* variables apply as for psql\n"
	"  -c, --chain=NAME         record every header on this chain\n"
	"  -f, --fork-choice=RULE   latest (the default) or heaviest, for chains that it adds\n"
	"  -n, --dry-run            print the result, and roll back\n"
	"  -h, --help               show this\n";

typedef struct Chain
{
	char *name; /* in the file */
	char *stored_name;
} Chain;

typedef struct Replay
{
	const char *conninfo;
	const char *chain;
	const char *fork_choice;
	const char *path;
	bool dry_run;

	PGconn *connection;
	Chain *chains; /* in the order met */
	int nchains;
	long headers;
	long file_bytes;
	bool shows_progress;
} Replay;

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
	if (headers.values[FIELD_HASH] != NULL)
		(void) snprintf(place, sizeof(place), "line %ld: ", headers.line);
	die("%s: %s%s%s%s", replay.path, place,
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
	const char *keywords[] = {"dbname", "client_encoding", "fallback_application_name",
							  NULL};
	const char *values[] = {replay.conninfo, "UTF8", "reorg_replay", NULL};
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
	const char *values[] = {name, replay.fork_choice ? replay.fork_choice : "latest"};
	PGresult *existing =
		query("SELECT fork_choice FROM reorg_status WHERE chain = $1", 1, values);

	if (PQntuples(existing) == 0)
		PQclear(query("SELECT reorg_add_chain($1, fork_choice => $2)", 2, values));
	else if (replay.fork_choice &&
			 strcmp(PQgetvalue(existing, 0, 0), replay.fork_choice) != 0)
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
show_progress(void)
{
	if (!replay.shows_progress || replay.headers % HEADERS_BETWEEN_UPDATES != 0)
		return;
	(void) fprintf(stderr, "\r%ld headers", replay.headers);
	if (replay.file_bytes > 0)
		(void) fprintf(stderr, " (%ld%%)",
					   100 * headers.text.bytes_read / replay.file_bytes);
}

static void
record_headers(void)
{
	while (header_file_next(&headers))
	{
		headers.values[FIELD_CHAIN] =
			meet_chain(replay.chain ? replay.chain : headers.values[FIELD_CHAIN]);
		PQclear(checked(PQexecPrepared(replay.connection, "record", HEADER_FIELDS,
									   headers.values, NULL, NULL, 0)));
		replay.headers++;
		show_progress();
	}
	if (headers.error[0] != '\0')
		die("%s: %s", replay.path, headers.error);
	if (replay.headers == 0)
		die("%s: it holds no headers", replay.path);
	headers.values[FIELD_HASH] = NULL;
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

static void
parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{"dbname", required_argument, NULL, 'd'},
		{"chain", required_argument, NULL, 'c'},
		{"fork-choice", required_argument, NULL, 'f'},
		{"dry-run", no_argument, NULL, 'n'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int option;

	while ((option = getopt_long(argc, argv, "d:c:f:nh", options, NULL)) != -1)
	{
		if (option == 'd')
			replay.conninfo = optarg;
		else if (option == 'c')
			replay.chain = optarg;
		else if (option == 'f')
			replay.fork_choice = optarg;
		else if (option == 'n')
			replay.dry_run = true;
		else
			break;
	}
	if (option != -1 || optind != argc - 1)
	{
		(void) fputs(usage, option == 'h' ? stdout : stderr);
		exit(option == 'h' ? EXIT_SUCCESS : USAGE_STATUS);
	}
	replay.path = argv[optind];
}

static void
open_file(void)
{
	FILE *file = strcmp(replay.path, "-") == 0 ? stdin : fopen(replay.path, "rb");
	struct stat status;

	if (file == NULL)
		die("%s: %s", replay.path, strerror(errno));
	if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode))
		replay.file_bytes = status.st_size;
	if (!header_file_open(&headers, file))
		die("%s: %s", replay.path, headers.error);
	if (headers.columns[FIELD_CHAIN] < 0 && replay.chain == NULL)
		die("%s: line %ld: there is no column \"chain\"\nHint: Name the chain with "
			"--chain.",
			replay.path, headers.line);
}

int
main(int argc, char **argv)
{
	parse_arguments(argc, argv);
	open_file();
	connect_to_database();

	replay.shows_progress = isatty(STDERR_FILENO);
	record_headers();
	print_results();
	PQclear(query(replay.dry_run ? "ROLLBACK" : "COMMIT", 0, NULL));
	PQfinish(replay.connection);
	return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
