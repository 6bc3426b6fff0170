/*
 * source.c
 *	  Errors in a file of headers. Each names the line, and the option that helps.
 */
#include <stdarg.h>
#include <stdio.h>

#include "source.h"

bool
fail(Source *source, const char *format, ...)
{
	int used = snprintf(source->error, SOURCE_ERROR_BYTES, "line %ld: ", source->line);
	va_list args;

	va_start(args, format);
	(void) vsnprintf(source->error + used, SOURCE_ERROR_BYTES - used, format, args);
	va_end(args);
	return false;
}

bool
fail_missing(Source *source, HeaderField field)
{
	const char *chosen = source->choices->names[field];
	const char *name = field_name(field);

	if (chosen != NULL)
		return fail(source,
					"there is no %s \"%.80s\"\nHint: Check the name in --column %s=%.80s.",
					source->noun, chosen, name, chosen);
	if (field == FIELD_CHAIN)
		return fail(source, "there is no %s \"chain\"\nHint: Name the chain with --chain.",
					source->noun);
	return fail(source, "there is no %s \"%s\"\nHint: Name it with --column %s=NAME.",
				source->noun, name, name);
}

bool
fail_twice(Source *source, HeaderField field, const char *first, const char *second)
{
	return fail(source,
				"%ss \"%.80s\" and \"%.80s\" could both be %s\n"
				"Hint: Choose one with --column %s=NAME, or rename one.",
				source->noun, first, second, field_name(field), field_name(field));
}

/* "value" is NULL if there is none to show. */
bool
fail_value(Source *source, HeaderField field, const char *value, const char *fault)
{
	const char *name = field_name(field);
	char shown[48] = "";

	if (value != NULL)
		(void) snprintf(shown, sizeof(shown), " \"%.40s\"", value);
	if (field == FIELD_CHAIN)
		return fail(source, "chain%s %s\nHint: Name the chain with --chain.", shown, fault);
	if (is_optional(field))
		return fail(source, "%s%s %s\nHint: Do without it with --skip %s.", name, shown,
					fault, name);
	return fail(source, "%s%s %s\nHint: If another %s holds it, pass --column %s=NAME.",
				name, shown, fault, source->noun, name);
}
