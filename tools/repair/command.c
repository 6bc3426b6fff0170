/*
 * command.c
 *	  Run the user's loader on a range.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "report.h"

/* As a shell has it. */
#define COULD_NOT_RUN_STATUS 127

static void *
allocated(void *memory)
{
	if (memory == NULL)
	{
		report("out of memory");
		exit(EXIT_FAILURE);
	}
	return memory;
}

/* In one pass, so that a chain's name is never read as a placeholder. */
static char *
fill_in(const char *argument, Placeholders values)
{
	const char *const pairs[][2] = {
		{"{from}", values.from}, {"{to}", values.to}, {"{chain}", values.chain}};
	const size_t count = sizeof(pairs) / sizeof(pairs[0]);
	char *filled;
	size_t length;
	FILE *out = allocated(open_memstream(&filled, &length));

	while (*argument != '\0')
	{
		size_t i = 0;

		while (i < count && strncmp(argument, pairs[i][0], strlen(pairs[i][0])) != 0)
			i++;
		if (i == count)
			(void) fputc(*argument++, out);
		else
		{
			(void) fputs(pairs[i][1], out);
			argument += strlen(pairs[i][0]);
		}
	}
	return allocated(fclose(out) == 0 ? filled : NULL);
}

static bool
is_program(const char *path)
{
	struct stat file;

	return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

static bool
is_on_path(const char *name)
{
	const char *search_path = getenv("PATH");
	char *directories = allocated(strdup(search_path ? search_path : "/bin:/usr/bin"));
	char *rest = directories;
	bool found = false;

	while (!found && rest != NULL)
	{
		const char *directory = strsep(&rest, ":");
		char *path;

		if (asprintf(&path, "%s/%s", *directory ? directory : ".", name) < 0)
			break;
		found = is_program(path);
		free(path);
	}
	free(directories);
	return found;
}

/* Asked before anything is cleared, so that a typing mistake costs no rows. */
bool
command_exists(char *const *command, Placeholders values)
{
	char *name = fill_in(command[0], values);
	bool exists = strchr(name, '/') ? is_program(name) : is_on_path(name);

	if (!exists)
		report(
			"\"%s\" is not a program that can be run\n"
			"Hint: No shell is used. Give the program and each argument as separate words.",
			name);
	free(name);
	return exists;
}

/*
 * A load that outlived us would write while our successor clears its range. So
 * this process waits for our end of a pipe to close, and then kills the
 * command's whole group. Until then it keeps our session, and so our lock.
 */
__attribute__((noreturn)) static void
become_watcher(int from_us)
{
	pid_t group;
	char nothing;

	if (read(from_us, &group, sizeof(group)) == sizeof(group) &&
		read(from_us, &nothing, 1) == 0)
		(void) kill(-group, SIGKILL);
	_exit(EXIT_SUCCESS);
}

__attribute__((noreturn)) static void
become_command(char *const *command, Placeholders values, int to_watcher)
{
	pid_t group = getpid();
	size_t count = 1;
	char **arguments;

	if (setpgid(0, 0) != 0 || write(to_watcher, &group, sizeof(group)) != sizeof(group))
		_exit(COULD_NOT_RUN_STATUS);

	while (command[count] != NULL)
		count++;
	arguments = (char **) allocated(calloc(count + 1, sizeof(char *)));
	for (size_t i = 0; i < count; i++)
		arguments[i] = fill_in(command[i], values);
	execvp(arguments[0], arguments);
	report("could not run \"%s\": %s", arguments[0], strerror(errno));
	_exit(COULD_NOT_RUN_STATUS);
}

/* False if it could not be started. */
static bool
run_watched(char *const *command, Placeholders values, int *status)
{
	int ends[2];
	pid_t watcher;
	pid_t child = -1;
	bool ended;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return false;
	watcher = fork();
	if (watcher == 0)
	{
		/* Only the pipe ends it, and not a signal that was meant for us. */
		(void) signal(SIGTERM, SIG_IGN);
		(void) signal(SIGINT, SIG_IGN);
		(void) close(ends[1]);
		become_watcher(ends[0]);
	}
	if (watcher > 0 && setpgid(watcher, 0) == 0)
		child = fork();
	if (child == 0)
		become_command(command, values, ends[1]);

	ended = child > 0 && waitpid(child, status, 0) == child;
	(void) close(ends[0]);
	(void) close(ends[1]);
	if (watcher > 0)
		(void) waitpid(watcher, NULL, 0);
	return ended;
}

bool
command_succeeds(char *const *command, Placeholders values)
{
	int status = 0;
	bool ended = run_watched(command, values, &status);

	if (!ended)
		report("could not run the command: %s", strerror(errno));
	else if (WIFSIGNALED(status))
		report("heights %s to %s: signal %d ended the command", values.from, values.to,
			   WTERMSIG(status));
	else if (WEXITSTATUS(status) != 0)
		report("heights %s to %s: the command exited with status %d", values.from,
			   values.to, WEXITSTATUS(status));
	return ended && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}
