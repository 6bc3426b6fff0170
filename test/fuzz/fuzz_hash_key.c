/*
 * fuzz_hash_key.c
 *	  Keys fit their buffer, and every spelling of a hash gives the same one.
 */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash_key.h"

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void
check_spelling(const char *format, const uint8_t *data, size_t size, const char *key,
			   size_t key_length)
{
	char *text = calloc(2 * size + 3, 1);
	char *other = malloc(2 * size + 2 + KEY_OVERHEAD);

	text[0] = format[3] == 'x' ? '0' : '\\';
	text[1] = 'x';
	for (size_t i = 0; i < size; i++)
		(void) snprintf(text + 2 + 2 * i, 3, format, data[i]);
	assert(key_from_text(text, 2 * size + 2, other) == key_length);
	assert(memcmp(key, other, key_length) == 0);
	free(other);
	free(text);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *hash = (const char *) data;
	char *key = malloc(size + KEY_OVERHEAD);
	size_t length;

	(void) bytes_spell_hex(hash, size);
	(void) text_is_empty_hash(hash, size);
	(void) key_is_placeholder(key, key_from_text(hash, size, key));

	length = key_from_bytes(hash, size, key);
	check_spelling("%02x", data, size, key, length);
	check_spelling("%02X", data, size, key, length);
	free(key);
	return 0;
}
