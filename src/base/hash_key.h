/*
 * hash_key.h
 *	  The comparable form of a block hash. Needs nothing from the server.
 */
#ifndef REORG_BASE_HASH_KEY_H
#define REORG_BASE_HASH_KEY_H

#include <stdbool.h>
#include <stddef.h>

#define MAX_HASH_BYTES 1024

/* A key is at most this much longer than the hash it is made from. */
#define KEY_OVERHEAD 1

extern bool bytes_from_hex(const char *digits, size_t count, void *bytes);
extern size_t key_from_text(const char *hash, size_t length, char *key);
extern size_t key_from_bytes(const char *hash, size_t length, char *key);
extern bool bytes_spell_hex(const char *hash, size_t length);
extern bool text_is_empty_hash(const char *hash, size_t length);
extern bool key_is_placeholder(const char *key, size_t length);

#endif
