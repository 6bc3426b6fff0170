/*
 * digest.c
 *	  Digests of a block's rows, for manifests.
 *
 * A digest depends on the values alone: not on session settings, on the order in
 * which rows are read, or on which integer type holds a number. It detects
 * accidents, not forgery. Manifests are stored and sent, so it must not change.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/query.h"
#include "base/values.h"
#include "catalog/layout.h"
#include "image/portable.h"

#define NULL_DIGEST UINT64CONST(0x9e3779b97f4a7c15)

typedef struct DigestedColumn
{
	Oid type;
	int16 length;
	FmgrInfo *output; /* NULL if its bytes are digested */
	Datum zero;		  /* for a numeric */
} DigestedColumn;

typedef struct RowDigester
{
	bool needs_settings;
	DigestedColumn columns[FLEXIBLE_ARRAY_MEMBER];
} RowDigester;

typedef struct BlockDigest
{
	uint64 content; /* sums, so that a row doubled does not cancel itself */
	uint64 order;
	Int64List rows;
} BlockDigest;

/* The finalizer of SplitMix64. */
static inline uint64
mix(uint64 value)
{
	value = (value ^ (value >> 30)) * UINT64CONST(0xbf58476d1ce4e5b9);
	value = (value ^ (value >> 27)) * UINT64CONST(0x94d049bb133111eb);
	return value ^ (value >> 31);
}

static inline uint64
digest_bytes(const char *bytes, size_t length)
{
	uint64 digest = length;
	uint64 word;

	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word))
	{
		memcpy(&word, bytes, sizeof(word));
		digest = (digest ^ word) * UINT64CONST(0xff51afd7ed558ccd);
		digest ^= digest >> 32;
	}
	for (word = 0; length > 0; length--)
		word = word << 8 | (unsigned char) *bytes++;
	return mix(digest) ^ word;
}

static RowDigester *
create_digester(FunctionCallInfo fcinfo)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	RowDigester *digester =
		palloc0(offsetof(RowDigester, columns) + PG_NARGS() * sizeof(DigestedColumn));

	for (int i = 0; i < PG_NARGS(); i++)
	{
		DigestedColumn *column = &digester->columns[i];
		Oid output;
		bool is_varlena;

		column->type = arg_base_type(fcinfo, i);
		column->length = get_typlen(column->type);
		column->zero = NumericGetDatum(int64_to_numeric(0));
		if (type_is_stored_raw(column->type))
			continue;
		getTypeOutputInfo(column->type, &output, &is_varlena);
		column->output = palloc(sizeof(FmgrInfo));
		fmgr_info(output, column->output);
		digester->needs_settings |= !type_text_is_portable(column->type);
	}
	MemoryContextSwitchTo(caller);
	return digester;
}

static inline uint64
digest_value(const DigestedColumn *column, Datum value)
{
	if (column->output != NULL)
	{
		char *string = OutputFunctionCall(column->output, value);

		return digest_bytes(string, strlen(string));
	}
	if (column->type == NUMERICOID)
	{
		Datum number = NumericGetDatum(DatumGetNumeric(value));

		/* The hash leaves out the sign, and has the scale in its low bits. */
		Datum sign = DirectFunctionCall2(numeric_cmp, number, column->zero);

		return mix(DatumGetUInt64(
				   DirectFunctionCall2(hash_numeric_extended, number, Int64GetDatum(0)))) +
			   DatumGetInt32(sign);
	}
	if (column->length == -1)
	{
		struct varlena *bytes = PG_DETOAST_DATUM_PACKED(value);

		return digest_bytes(VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
	}
	if (column->length > (int) sizeof(int64))
		return digest_bytes(DatumGetPointer(value), column->length);
	if (column->length == sizeof(int64))
		return DatumGetInt64(value);
	return column->length == sizeof(int32) ? DatumGetInt32(value) : DatumGetInt16(value);
}

SQL_FUNCTION(reorg_guard_row_digest);

/* reorg_guard.row_digest(VARIADIC "any") */
Datum
reorg_guard_row_digest(PG_FUNCTION_ARGS)
{
	RowDigester *digester = fcinfo->flinfo->fn_extra;
	uint64 digest = 0;
	int guc_level = 0;

	if (digester == NULL)
		fcinfo->flinfo->fn_extra = digester = create_digester(fcinfo);
	if (digester->needs_settings)
		guc_level = use_portable_settings();

	for (int i = 0; i < PG_NARGS(); i++)
		digest = mix(digest + 1) ^ (PG_ARGISNULL(i) ? NULL_DIGEST
													: digest_value(&digester->columns[i],
																   PG_GETARG_DATUM(i)));

	if (digester->needs_settings)
		AtEOXact_GUC(false, guc_level);
	PG_RETURN_INT64((int64) mix(digest));
}

SQL_FUNCTION(reorg_guard_block_digest_step);

/* Takes the digests of a row's content and of its place in the block. */
Datum
reorg_guard_block_digest_step(PG_FUNCTION_ARGS)
{
	uint64 content = PG_GETARG_INT64(1);
	uint64 placed = mix(content ^ mix(PG_GETARG_INT64(2)));
	MemoryContext group_context;
	MemoryContext caller;
	BlockDigest *block;

	if (!AggCheckCallContext(fcinfo, &group_context))
		elog(ERROR, "block_digest_step called outside an aggregate");
	caller = MemoryContextSwitchTo(group_context);
	block = PG_ARGISNULL(0) ? palloc0(sizeof(BlockDigest))
							: (BlockDigest *) PG_GETARG_POINTER(0);
	block->content += content;
	block->order += placed;
	int64s_append(&block->rows, (int64) placed);
	MemoryContextSwitchTo(caller);
	PG_RETURN_POINTER(block);
}

/* The values are hashes already, so their low bits index an open-addressed set. */
static int64
count_distinct(Int64List digests)
{
	uint64 mask = pg_nextpower2_64(2 * (uint64) digests.count) - 1;
	int64 *seen =
		palloc_extended((mask + 1) * sizeof(int64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	int64 count = 0;

	for (int i = 0; i < digests.count; i++)
	{
		int64 digest = digests.items[i] ? digests.items[i] : 1;
		uint64 at = digest & mask;

		while (seen[at] != 0 && seen[at] != digest)
			at = (at + 1) & mask;
		count += seen[at] == 0;
		seen[at] = digest;
	}
	pfree(seen);
	return count;
}

SQL_FUNCTION(reorg_guard_block_digest_final);

/* Returns {distinct rows, digest of content, digest of order}. */
Datum
reorg_guard_block_digest_final(PG_FUNCTION_ARGS)
{
	BlockDigest *block = (BlockDigest *) PG_GETARG_POINTER(0);
	Int64List result = {0};

	int64s_append(&result, count_distinct(block->rows));
	int64s_append(&result, (int64) block->content);
	int64s_append(&result, (int64) block->order);
	return int64s_arg(result).value;
}
