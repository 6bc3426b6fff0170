/*
 * fuzz_header_file.c
 *	  Any file, CSV or JSON Lines, gives whole headers, or an error that names a line.
 */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "header_file.h"

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool
is_digits(const char *value)
{
	return *value != '\0' && value[strspn(value, DIGITS)] == '\0';
}

static void
read_all(const uint8_t *data, size_t size, const ColumnChoices *choices)
{
	static HeaderFile headers;
	const char *const *values = headers.values;
	const char *error = headers.source.error;
	FILE *file = fmemopen((void *) data, size, "rb");

	if (file == NULL)
		return;
	if (header_file_open(&headers, file, choices))
		while (header_file_next(&headers))
		{
			assert(values[FIELD_HASH] != NULL && is_digits(values[FIELD_HEIGHT]));
			assert(values[FIELD_WORK] == NULL || is_digits(values[FIELD_WORK]));
			assert((values[FIELD_CHAIN] == NULL) == choices->is_skipped[FIELD_CHAIN]);
			assert(values[FIELD_PARENT] == NULL || !choices->is_skipped[FIELD_PARENT]);
		}
	assert(*error == '\0' || (strncmp(error, "line ", 5) == 0 && headers.source.line > 0));
	header_file_close(&headers);
	(void) fclose(file);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const ColumnChoices usual = {0};
	static const ColumnChoices chosen = {
		.names = {[FIELD_HEIGHT] = "id", [FIELD_TIME] = "at.time"},
		.is_skipped = {[FIELD_CHAIN] = true, [FIELD_PARENT] = true},
	};

	read_all(data, size, &usual);
	read_all(data, size, &chosen);
	return 0;
}
