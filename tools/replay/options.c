/*
 * options.c
 *	  The command line of reorg_replay.
 */
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"

static const char usage[] =
	"Usage: reorg_replay [OPTION]... FILE\n"
	"Record the block headers in FILE, or in standard input if FILE is -.\n"
	"It is CSV or JSON Lines, with the fields height and hash, and optionally chain,\n"
	"parent_hash, work and time. A header with no parent_hash is a checkpoint.\n"
	"\n"
	"  -d, --dbname=CONNINFO    the database; the PG* variables apply as for psql\n"
	"  -h, --host=HOST          the server's host, or the folder of its socket\n"
	"  -p, --port=PORT          its port\n"
	"  -U, --username=ROLE      the role to connect as\n"
	"  -c, --chain=NAME         record every header on this chain\n"
	"  -f, --fork-choice=RULE   latest (the default) or heaviest, for chains that it adds\n"
	"      --column=FIELD=NAME  read FIELD from the column or key NAME, as in height=id\n"
	"      --skip=FIELD         do not read parent_hash, work or time\n"
	"      --fail-on-waiting    exit with 3 if headers are left waiting for a parent\n"
	"  -n, --dry-run            print the result, and roll back\n"
	"      --help               show this\n"
	"\n"
	"--column and --skip may be repeated.\n";

enum
{
	OPTION_COLUMN = 256,
	OPTION_SKIP,
	OPTION_FAIL_ON_WAITING,
	OPTION_HELP
};

static const struct option long_options[] = {
	{"dbname", required_argument, NULL, 'd'},
	{"chain", required_argument, NULL, 'c'},
	{"fork-choice", required_argument, NULL, 'f'},
	{"column", required_argument, NULL, OPTION_COLUMN},
	{"skip", required_argument, NULL, OPTION_SKIP},
	{"fail-on-waiting", no_argument, NULL, OPTION_FAIL_ON_WAITING},
	{"dry-run", no_argument, NULL, 'n'},
	{"host", required_argument, NULL, 'h'},
	{"port", required_argument, NULL, 'p'},
	{"username", required_argument, NULL, 'U'},
	{"help", no_argument, NULL, OPTION_HELP},

	/* Abbreviations that 1.0 took, and that would be ambiguous. */
	{"c", required_argument, NULL, 'c'},
	{"f", required_argument, NULL, 'f'},
	{0},
};

__attribute__((format(printf, 1, 2), noreturn)) static void
refuse(const char *format, ...)
{
	va_list args;

	(void) fputs("reorg_replay: ", stderr);
	va_start(args, format);
	(void) vfprintf(stderr, format, args);
	va_end(args);
	(void) fputc('\n', stderr);
	exit(USAGE_STATUS);
}

static void
name_column(ColumnChoices *columns, char *argument)
{
	char *name = strchr(argument, '=');
	HeaderField field;

	if (name == NULL || name[1] == '\0')
		refuse("--column takes FIELD=NAME, as in height=id, and not \"%s\"", argument);
	*name++ = '\0';
	field = field_named(argument);
	if (field == HEADER_FIELDS)
		refuse("--column: \"%s\" is not chain, height, hash, parent_hash, work or time",
			   argument);

	columns->names[field] = name;
	for (int other = 0; other < HEADER_FIELDS; other++)
		if (other != (int) field && columns->names[other] != NULL &&
			strcasecmp(columns->names[other], name) == 0)
			refuse("--column: \"%s\" cannot be both %s and %s", name, field_name(other),
				   field_name(field));
}

static void
skip_column(ColumnChoices *columns, const char *argument)
{
	HeaderField field = field_named(argument);

	if (field == HEADER_FIELDS || !is_optional(field))
		refuse("--skip takes parent_hash, work or time, and not \"%s\"", argument);
	columns->is_skipped[field] = true;
}

void
parse_replay_options(ReplayOptions *options, int argc, char **argv)
{
	int option;

	while ((option = getopt_long(argc, argv, "d:h:p:U:c:f:n", long_options, NULL)) != -1)
	{
		if (option == 'd')
			options->conninfo = optarg;
		else if (option == 'h')
			options->host = optarg;
		else if (option == 'p')
			options->port = optarg;
		else if (option == 'U')
			options->user = optarg;
		else if (option == 'c')
			options->chain = optarg;
		else if (option == 'f')
			options->fork_choice = optarg;
		else if (option == OPTION_COLUMN)
			name_column(&options->columns, optarg);
		else if (option == OPTION_SKIP)
			skip_column(&options->columns, optarg);
		else if (option == OPTION_FAIL_ON_WAITING)
			options->fails_on_waiting = true;
		else if (option == 'n')
			options->dry_run = true;
		else
			break;
	}
	if (option != -1 || optind != argc - 1)
	{
		(void) fputs(usage, option == OPTION_HELP ? stdout : stderr);
		exit(option == OPTION_HELP ? EXIT_SUCCESS : USAGE_STATUS);
	}
	options->path = argv[optind];
	options->columns.is_skipped[FIELD_CHAIN] = options->chain != NULL;
}
