/*
 * header_arrays.c
 *	  reorg_record_blocks(): many headers in one call, as one array for each field.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "api/lineage.h"
#include "base/result.h"

enum
{
	ARG_CHAIN,
	ARG_HEIGHTS,
	ARG_HASHES,
	ARG_PARENT_HASHES,
	ARG_WORK,
	ARG_BLOCK_TIMES,
	ARG_EXPECTED_HEAD
};

typedef struct Field
{
	const char *name;
	ArrayIterator elements; /* NULL if the array is */
	Oid type;
	int length;
} Field;

typedef struct HeaderArrays
{
	Field heights;
	Field hashes;
	Field parents;
	Field work;
	Field times;
	int place; /* of the current header, from 1 */
} HeaderArrays;

static ArrayType *
array_arg(FunctionCallInfo fcinfo, int arg)
{
	/* An array that came with no type, and so as text. */
	if (arg_base_type(fcinfo, arg) == TEXTOID)
		return DatumGetArrayTypeP(
			OidInputFunctionCall(F_ARRAY_IN, name_arg(fcinfo, arg, "array"), TEXTOID, -1));
	return PG_GETARG_ARRAYTYPE_P(arg);
}

/* It must be as long as "first", if there is one. */
static Field
field_arg(FunctionCallInfo fcinfo, int arg, const char *name, const Field *first)
{
	Field field = {.name = name};
	ArrayType *array;

	if (PG_ARGISNULL(arg))
		return field;
	array = array_arg(fcinfo, arg);
	if (ARR_NDIM(array) > 1)
		ereport(ERROR, (errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
						errmsg("%s has %d dimensions", name, ARR_NDIM(array)),
						errhint("Pass a flat array, with one element for each header.")));

	field.elements = array_create_iterator(array, 0, NULL);
	field.type = ARR_ELEMTYPE(array);
	field.length = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	if (first != NULL && field.length != first->length)
		ereport(ERROR, (errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
						errmsg("%s has length %d, and %s has length %d", name, field.length,
							   first->name, first->length),
						errhint("Pass one element for each header, and NULL where a header "
								"has no value.")));
	return field;
}

static void
open_arrays(HeaderArrays *arrays, FunctionCallInfo fcinfo)
{
	const Field *first = &arrays->heights;

	require_arg(fcinfo, ARG_HEIGHTS, "heights");
	require_arg(fcinfo, ARG_HASHES, "hashes");
	arrays->heights = field_arg(fcinfo, ARG_HEIGHTS, "heights", NULL);
	arrays->hashes = field_arg(fcinfo, ARG_HASHES, "hashes", first);
	arrays->parents = field_arg(fcinfo, ARG_PARENT_HASHES, "parent_hashes", first);
	arrays->work = field_arg(fcinfo, ARG_WORK, "work", first);
	arrays->times = field_arg(fcinfo, ARG_BLOCK_TIMES, "block_times", first);
}

static NullableDatum
next_value(const Field *field)
{
	NullableDatum next = {.isnull = true};

	if (field->elements != NULL)
		array_iterate(field->elements, &next.value, &next.isnull);
	return next;
}

static BlockHash
next_hash(const Field *field, const char *what)
{
	NullableDatum next = next_value(field);

	return next.isnull ? (BlockHash){NULL, NULL}
					   : hash_from_datum(next.value, field->type, what);
}

static Header *
next_header(const HeaderArrays *arrays)
{
	NullableDatum height = next_value(&arrays->heights);
	BlockHash hash = next_hash(&arrays->hashes, "hash");

	if (height.isnull)
		ereport(ERROR,
				(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("height must not be NULL"),
				 errhint("Pass a height for every header.")));
	check_height(DatumGetInt64(height.value), "height");
	require_hash(hash, "hash");
	return given_header(DatumGetInt64(height.value), hash,
						next_hash(&arrays->parents, "parent_hash"),
						next_value(&arrays->work), next_value(&arrays->times));
}

static void
name_place(void *arg)
{
	const HeaderArrays *arrays = arg;

	errcontext("header %d of %d", arrays->place, arrays->heights.length);
}

SQL_FUNCTION(reorg_record_blocks);

Datum
reorg_record_blocks(PG_FUNCTION_ARGS)
{
	char *name = name_arg(fcinfo, ARG_CHAIN, "chain");
	BlockHash expected = hash_arg(fcinfo, ARG_EXPECTED_HEAD, "expected_head");
	ReturnSetInfo *result = result_begin(fcinfo);
	MemoryContext per_header = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard header", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	HeaderArrays arrays;
	ErrorContextCallback context = {error_context_stack, name_place, &arrays};

	open_arrays(&arrays, fcinfo);
	check_expected_head(chain_lock(name), expected);

	error_context_stack = &context;
	caller = MemoryContextSwitchTo(per_header);
	for (arrays.place = 1; arrays.place <= arrays.heights.length; arrays.place++)
	{
		/* The chain is read each time, since recording leaves it pointing into headers. */
		StoreRow row =
			outcome_columns(record_given(chain_lock(name), next_header(&arrays)));

		result_add(result, &row);
		MemoryContextReset(per_header);
	}
	MemoryContextSwitchTo(caller);
	error_context_stack = context.previous;
	MemoryContextDelete(per_header);
	return (Datum) 0;
}
