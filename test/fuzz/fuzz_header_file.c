/*
 * fuzz_header_file.c
 *	  Any file gives whole headers, or an error that names a line.
 */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "header_file.h"

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static HeaderFile headers;
	FILE *file = fmemopen((void *) data, size, "rb");

	if (file == NULL)
		return 0;
	if (header_file_open(&headers, file))
		while (header_file_next(&headers))
		{
			const char *height = headers.values[FIELD_HEIGHT];

			assert(headers.values[FIELD_HASH] != NULL);
			assert(*height != '\0' && height[strspn(height, "0123456789")] == '\0');
		}
	assert(headers.error[0] == '\0' || strncmp(headers.error, "line ", 5) == 0);
	header_file_close(&headers);
	(void) fclose(file);
	return 0;
}
