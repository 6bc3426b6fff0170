/*
 * values.h
 *	  Heights and hashes, as they arrive in arguments and in users' columns.
 */
#ifndef REORG_BASE_VALUES_H
#define REORG_BASE_VALUES_H

#include "fmgr.h"

#include "base/hash_key.h"
#include "base/store.h"

/* For a NULL, negative or fractional height in a row: held for ever. */
#define UNUSABLE_HEIGHT PG_INT64_MAX

typedef struct BlockHash
{
	bytea *key; /* NULL if there is no hash */
	char *text; /* as it was given */
} BlockHash;

/* The bytes of a hash in a user's row. */
typedef struct Spelling
{
	const char *data; /* NULL if the row has no hash */
	int length;
	bool binary;
} Spelling;

/* Room for the key of any hash that a header can have. */
typedef union KeyBuffer
{
	bytea key;
	int32 alignment;
	char room[VARHDRSZ + KEY_OVERHEAD + MAX_HASH_BYTES];
} KeyBuffer;

extern bool keys_equal(const bytea *a, const bytea *b);
extern bytea *key_copy(const bytea *key, MemoryContext context);
extern bytea *empty_key(void);
extern BlockHash hash_from_datum(Datum value, Oid type, const char *what);
extern BlockHash hash_or_absent(BlockHash parent);
extern BlockHash hash_arg(FunctionCallInfo fcinfo, int arg, const char *what);
extern BlockHash required_hash_arg(FunctionCallInfo fcinfo, int arg, const char *what);
extern void require_hash(BlockHash hash, const char *what);
extern void require_arg(FunctionCallInfo fcinfo, int arg, const char *what);
extern void check_height(int64 height, const char *what);
extern int64 height_arg(FunctionCallInfo fcinfo, int arg, const char *what);
extern char *name_arg(FunctionCallInfo fcinfo, int arg, const char *what);

extern bool is_height_type(Oid type);
extern bool is_hash_type(Oid type);
extern int64 row_height(Datum value, bool isnull, Oid type);
extern Spelling row_spelling(Datum value, bool isnull, Oid type);
extern Spelling spelling_copy(Spelling spelling);
extern bytea *spelling_key(Spelling spelling);
extern bytea *row_key(Spelling spelling);
extern bytea *row_key_in(Spelling spelling, bytea *buffer);
extern Node *triggering_statement(FunctionCallInfo fcinfo);
extern Oid arg_base_type(FunctionCallInfo fcinfo, int arg);

static inline bool
spellings_equal(Spelling a, Spelling b)
{
	if (a.data == NULL || b.data == NULL)
		return a.data == b.data;
	return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

#endif
