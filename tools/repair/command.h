/*
 * command.h
 *	  Run the user's loader on a range.
 */
#ifndef REPAIR_COMMAND_H
#define REPAIR_COMMAND_H

#include <stdbool.h>

typedef struct Placeholders
{
	const char *from;
	const char *to;
	const char *chain;
} Placeholders;

extern bool command_exists(char *const *command, Placeholders values);
extern bool command_succeeds(char *const *command, Placeholders values);

#endif
