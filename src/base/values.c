/*
 * values.c
 *	  Heights and hashes, as they arrive in arguments and in users' columns.
 *
 * A bad argument is an error. A bad value in a row never is: one such row must
 * not make a view unreadable.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/event_trigger.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/hash_key.h"
#include "base/values.h"

bool
keys_equal(const bytea *a, const bytea *b)
{
	return a != NULL && b != NULL && VARSIZE(a) == VARSIZE(b) &&
		   memcmp(a, b, VARSIZE(a)) == 0;
}

bytea *
key_copy(const bytea *key, MemoryContext context)
{
	return memcpy(MemoryContextAlloc(context, VARSIZE(key)), key, VARSIZE(key));
}

/* The key of no hash at all. */
bytea *
empty_key(void)
{
	return cstring_to_text("");
}

bool
is_height_type(Oid type)
{
	return type == INT8OID || type == INT4OID || type == INT2OID || type == NUMERICOID;
}

bool
is_hash_type(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == BYTEAOID;
}

static int64
numeric_height(Datum value)
{
	double approximate =
		DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, value));
	int64 height;

	if (!(approximate >= 0 && approximate <= (double) MAX_HEIGHT))
		return UNUSABLE_HEIGHT;
	height = DatumGetInt64(DirectFunctionCall1(numeric_int8, value));
	if (!DatumGetBool(DirectFunctionCall2(numeric_eq, value,
										  NumericGetDatum(int64_to_numeric(height)))))
		return UNUSABLE_HEIGHT;
	return height;
}

int64
row_height(Datum value, bool isnull, Oid type)
{
	int64 height;

	if (isnull)
		return UNUSABLE_HEIGHT;
	if (type == INT8OID)
		height = DatumGetInt64(value);
	else if (type == INT4OID)
		height = DatumGetInt32(value);
	else if (type == INT2OID)
		height = DatumGetInt16(value);
	else
		height = numeric_height(value);
	return height >= 0 && height <= MAX_HEIGHT ? height : UNUSABLE_HEIGHT;
}

Spelling
row_spelling(Datum value, bool isnull, Oid type)
{
	Spelling spelling = {.binary = type == BYTEAOID};
	struct varlena *bytes;

	if (isnull)
		return spelling;

	bytes = PG_DETOAST_DATUM_PACKED(value);
	spelling.data = VARDATA_ANY(bytes);
	spelling.length = (int) VARSIZE_ANY_EXHDR(bytes);
	if (type == BPCHAROID)
		while (spelling.length > 0 && spelling.data[spelling.length - 1] == ' ')
			spelling.length--;
	return spelling;
}

static bytea *
write_key(Spelling spelling, bytea *key)
{
	size_t length;

	if (spelling.data == NULL ||
		(spelling.binary ? spelling.length == 0
						 : text_is_empty_hash(spelling.data, spelling.length)))
		return NULL;

	/* A bytea that spells its hash is read as meant; the sweep would take the row. */
	if (spelling.binary && !bytes_spell_hex(spelling.data, spelling.length))
		length = key_from_bytes(spelling.data, spelling.length, VARDATA(key));
	else
		length = key_from_text(spelling.data, spelling.length, VARDATA(key));
	SET_VARSIZE(key, VARHDRSZ + length);
	return key;
}

/* NULL if there is no hash, or an empty one. */
bytea *
spelling_key(Spelling spelling)
{
	if (spelling.data == NULL)
		return NULL;
	return write_key(spelling, palloc(VARHDRSZ + KEY_OVERHEAD + spelling.length));
}

static bool
names_no_block(const bytea *key)
{
	return key == NULL || key_is_placeholder(VARDATA(key), VARSIZE(key) - VARHDRSZ);
}

/* NULL if the row has no hash. Some nodes send zeros for one. */
bytea *
row_key(Spelling spelling)
{
	bytea *key = spelling_key(spelling);

	return names_no_block(key) ? NULL : key;
}

/* The same, with no allocation. The spelling must fit a KeyBuffer. */
bytea *
row_key_in(Spelling spelling, bytea *buffer)
{
	bytea *key = write_key(spelling, buffer);

	return names_no_block(key) ? NULL : key;
}

Spelling
spelling_copy(Spelling spelling)
{
	if (spelling.data != NULL)
		spelling.data = memcpy(palloc(spelling.length), spelling.data, spelling.length);
	return spelling;
}

static char *
spelling_text(Spelling spelling)
{
	char *hex;

	if (!spelling.binary)
		return pnstrdup(spelling.data, spelling.length);
	hex = palloc0(2 * (Size) spelling.length + 3);
	hex[0] = '\\';
	hex[1] = 'x';
	hex_encode(spelling.data, spelling.length, hex + 2);
	return hex;
}

BlockHash
hash_from_datum(Datum value, Oid type, const char *what)
{
	Spelling spelling = row_spelling(value, false, type);

	if (spelling.length > MAX_HASH_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("%s is too long: %d bytes", what, spelling.length),
						errhint("Pass the block's hash alone, of at most %d bytes.",
								MAX_HASH_BYTES)));
	if (spelling.binary && bytes_spell_hex(spelling.data, spelling.length))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("%s is a bytea that spells \"%.*s\" in ASCII", what,
						spelling.length, spelling.data),
				 errhint("Pass it as text, or write the bytea as '\\x...' with no 0x.")));
	return (BlockHash){spelling_key(spelling), spelling_text(spelling)};
}

/* Chains have several ways to say that a block has no parent. */
BlockHash
hash_or_absent(BlockHash parent)
{
	return names_no_block(parent.key) ? (BlockHash){NULL, NULL} : parent;
}

Oid
arg_base_type(FunctionCallInfo fcinfo, int arg)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, arg);

	if (!OidIsValid(type))
		elog(ERROR, "could not determine the type of argument %d", arg + 1);
	return is_height_type(type) || is_hash_type(type) ? type : getBaseType(type);
}

BlockHash
hash_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	Oid type;

	if (PG_ARGISNULL(arg))
		return (BlockHash){NULL, NULL};
	type = arg_base_type(fcinfo, arg);

	/* A literal, given for an argument of any type. */
	if (type == UNKNOWNOID)
		return hash_from_datum(CStringGetTextDatum(PG_GETARG_CSTRING(arg)), TEXTOID, what);
	if (!is_hash_type(type))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("%s has type %s", what, format_type_be(type)),
						errhint("Pass a hash as text or bytea.")));
	return hash_from_datum(PG_GETARG_DATUM(arg), type, what);
}

void
require_hash(BlockHash hash, const char *what)
{
	if (hash.key == NULL)
		ereport(ERROR, (errcode(hash.text ? ERRCODE_INVALID_PARAMETER_VALUE
										  : ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("%s must not be %s", what, hash.text ? "empty" : "NULL"),
						errhint("Pass the block's hash. A pending block has none yet.")));
}

BlockHash
required_hash_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	BlockHash hash = hash_arg(fcinfo, arg, what);

	require_hash(hash, what);
	return hash;
}

void
require_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	if (PG_ARGISNULL(arg))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("%s must not be NULL", what),
						errhint("Pass a value for %s.", what)));
}

void
check_height(int64 height, const char *what)
{
	if (height < 0 || height > MAX_HEIGHT)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s %lld is out of range", what, (long long) height),
						errhint("Heights run from 0 to 2^62.")));
}

int64
height_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	require_arg(fcinfo, arg, what);
	check_height(PG_GETARG_INT64(arg), what);
	return PG_GETARG_INT64(arg);
}

char *
name_arg(FunctionCallInfo fcinfo, int arg, const char *what)
{
	require_arg(fcinfo, arg, what);
	return text_to_cstring(PG_GETARG_TEXT_PP(arg));
}

SQL_FUNCTION(reorg_guard_hash_key);

/* reorg_guard.hash_key(hash): the key of a hash in a row. */
Datum
reorg_guard_hash_key(PG_FUNCTION_ARGS)
{
	Oid type = arg_base_type(fcinfo, 0);
	bytea *key =
		is_hash_type(type) ? row_key(row_spelling(PG_GETARG_DATUM(0), false, type)) : NULL;

	if (key == NULL)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(key);
}

SQL_FUNCTION(reorg_guard_header_key);

/* reorg_guard.header_key(hash): unlike a row's, a header's hash may be all zeros. */
Datum
reorg_guard_header_key(PG_FUNCTION_ARGS)
{
	bytea *key = spelling_key(row_spelling(PG_GETARG_DATUM(0), false, TEXTOID));

	PG_RETURN_BYTEA_P(key != NULL ? key : empty_key());
}

SQL_FUNCTION(reorg_guard_checked_key);

/* reorg_guard.checked_key(hash): the key of a hash in an argument. */
Datum
reorg_guard_checked_key(PG_FUNCTION_ARGS)
{
	PG_RETURN_BYTEA_P(required_hash_arg(fcinfo, 0, "hash").key);
}

SQL_FUNCTION(reorg_guard_checked_height);

/* reorg_guard.checked_height(height, what) */
Datum
reorg_guard_checked_height(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(height_arg(fcinfo, 0, name_arg(fcinfo, 1, "what")));
}

/* The statement for which an event trigger is called. */
Node *
triggering_statement(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by the event trigger manager");
	return ((EventTriggerData *) fcinfo->context)->parsetree;
}
