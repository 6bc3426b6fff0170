/*
 * options.h
 *	  The command line of reorg_replay.
 */
#ifndef REORG_REPLAY_OPTIONS_H
#define REORG_REPLAY_OPTIONS_H

#include "columns.h"

#define USAGE_STATUS 2
#define WAITING_STATUS 3

typedef struct ReplayOptions
{
	const char *conninfo;
	const char *host;
	const char *port;
	const char *user;
	const char *chain;
	const char *fork_choice;
	const char *path;
	ColumnChoices columns;
	bool dry_run;
	bool fails_on_waiting;
} ReplayOptions;

/* Exits after --help or a mistake. */
extern void parse_replay_options(ReplayOptions *options, int argc, char **argv);

#endif
