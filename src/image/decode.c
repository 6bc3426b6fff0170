/*
 * decode.c
 *	  Unpack images into rows of a table as it is now.
 *
 * This runs types' input functions and generated columns, so it runs as the table's owner.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/gate.h"
#include "base/identity.h"
#include "catalog/layout.h"
#include "image/image.h"
#include "image/portable.h"

/* Where one of the table's present columns gets its value. */
typedef struct DecodedColumn
{
	int stored; /* its index in the image, or -1 if it was added later */
	bool as_stored;
	Oid base_type;
	int32 base_typmod;
	FmgrInfo input;
	Oid input_param;
	char *added_value;
	ExprState *computed;
} DecodedColumn;

typedef struct StoredValue
{
	const char *data; /* NULL for NULL */
	uint32 length;
} StoredValue;

struct RowDecoder
{
	const Guard *guard;
	char *table_name;
	bool needs_same_key;
	List *first_columns; /* NIL for all */
	Identity caller;
	TupleDesc desc;
	MemoryContext layout_context;
	MemoryContext row_context;
	Layout *layout;
	DecodedColumn *columns;
	StoredValue *stored;
	StoredValue *last;
	EState *estate;
	TupleTableSlot *row;
};

/* The function's first argument must be of the table's row type. */
void
require_row_of(FunctionCallInfo fcinfo, const Guard *guard)
{
	if (!OidIsValid(guard->relid) ||
		get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, 0)) != guard->relid)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("the first argument is not a row of the guarded table")));
}

/* The caller checks rights, and calls decoder_begin() before each use. */
RowDecoder *
decoder_for(const Guard *guard)
{
	RowDecoder *decoder = palloc0(sizeof(RowDecoder));
	Relation table = table_open(guard->relid, AccessShareLock);

	decoder->guard = guard;
	decoder->table_name = pstrdup(RelationGetRelationName(table));
	decoder->desc = CreateTupleDescCopy(RelationGetDescr(table));
	decoder->layout_context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard layout", ALLOCSET_DEFAULT_SIZES);
	decoder->row_context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard image",
												 ALLOCSET_DEFAULT_SIZES);
	decoder->row = MakeSingleTupleTableSlot(decoder->desc, &TTSOpsVirtual);
	table_close(table, NoLock);
	return decoder;
}

/* Our lock does not stop our own session from altering the table between two uses. */
static void
require_same_types(const RowDecoder *decoder)
{
	Relation table = table_open(decoder->guard->relid, AccessShareLock);
	TupleDesc now = RelationGetDescr(table);
	bool same = now->natts == decoder->desc->natts;

	for (int i = 0; same && i < now->natts; i++)
		same = TupleDescAttr(now, i)->atttypid == TupleDescAttr(decoder->desc, i)->atttypid;
	table_close(table, NoLock);
	if (!same)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
						errmsg("\"%s\" was altered while its saved rows were being read",
							   decoder->table_name)));
}

/* Until decoder_finish() we are the table's owner. */
void
decoder_begin(RowDecoder *decoder)
{
	require_same_types(decoder);
	decoder->caller = become_table_owner(decoder->guard->relid);
	(void) use_portable_settings();
}

/* A decoder that has begun, for a function whose caller may read the table or that view. */
RowDecoder *
decoder_create(FunctionCallInfo fcinfo, const Guard *guard, Oid or_view)
{
	RowDecoder *decoder;

	require_row_of(fcinfo, guard);
	decoder = decoder_for(guard);
	require_reader(guard->relid, or_view);
	decoder_begin(decoder);
	return decoder;
}

/* From now on a callback gets only such columns, until it calls decoder_complete_row(). */
void
decoder_want_first(RowDecoder *decoder, int place)
{
	decoder->first_columns = lappend_int(decoder->first_columns, place);
}

/* For the undo log. The archive is read whatever the key has become. */
void
decoder_require_same_key(RowDecoder *decoder)
{
	decoder->needs_same_key = true;
}

void
decoder_finish(RowDecoder *decoder)
{
	resume_identity(decoder->caller);
}

TupleDesc
decoder_row_type(const RowDecoder *decoder)
{
	return decoder->desc;
}

static int
find_stored(const Layout *layout, const char *name)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].name != NULL && strcmp(layout->columns[i].name, name) == 0)
			return i;
	return -1;
}

static void
plan_added_column(RowDecoder *decoder, Relation table, int index)
{
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), index);
	DecodedColumn *column = &decoder->columns[index];
	const Layout *layout = decoder->layout;

	for (int i = 0; i < layout->nadded; i++)
		if (layout->added_names[i] != NULL &&
			strcmp(layout->added_names[i], NameStr(attribute->attname)) == 0)
		{
			column->added_value = layout->added_values[i];
			return;
		}

	if (attribute->attgenerated)
		column->computed = ExecPrepareExpr((Expr *) build_column_default(table, index + 1),
										   decoder->estate);
}

static void
plan_column(RowDecoder *decoder, Relation table, int index)
{
	Form_pg_attribute attribute = TupleDescAttr(decoder->desc, index);
	DecodedColumn *column = &decoder->columns[index];
	Oid input;

	column->stored = -1;
	if (attribute->attisdropped)
		return;

	/* Of the base type: a value is given back even if its domain has since narrowed. */
	column->base_typmod = attribute->atttypmod;
	column->base_type = getBaseTypeAndTypmod(attribute->atttypid, &column->base_typmod);
	getTypeInputInfo(column->base_type, &input, &column->input_param);
	fmgr_info(input, &column->input);

	column->stored = find_stored(decoder->layout, NameStr(attribute->attname));
	if (column->stored < 0)
		plan_added_column(decoder, table, index);
	else
	{
		const LayoutColumn *stored = &decoder->layout->columns[column->stored];

		column->as_stored = stored->type == column->base_type &&
							stored->typmod == column->base_typmod &&
							decoder->layout->encoding == GetDatabaseEncoding();
	}
}

static int
count_keys(const Layout *layout, const Layout *also_in)
{
	int count = 0;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];
		int other = column->name ? find_stored(also_in, column->name) : -1;

		if (column->is_key &&
			(also_in == layout || (other >= 0 && also_in->columns[other].is_key)))
			count++;
	}
	return count;
}

/* Undo finds rows by key. */
static void
check_same_key(const RowDecoder *decoder, Relation table)
{
	const Layout *then = decoder->layout;
	const Layout *now = layout_of_table(table);
	int shared = count_keys(then, now);

	if (shared != count_keys(then, then) || shared != count_keys(now, now))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("the primary key of %s has changed since its undo log was written",
						guard_table_name(decoder->guard)),
				 errhint("Put the key back, or unguard the table and guard it again, which "
						 "makes its present rows final.")));
}

static void
use_layout(RowDecoder *decoder, int64 layout_id)
{
	Relation table = table_open(decoder->guard->relid, NoLock);
	MemoryContext caller;

	MemoryContextReset(decoder->layout_context);
	caller = MemoryContextSwitchTo(decoder->layout_context);
	decoder->layout = layout_by_id(decoder->guard->id, layout_id);
	decoder->columns = palloc0(decoder->desc->natts * sizeof(DecodedColumn));
	decoder->stored = palloc(decoder->layout->ncolumns * sizeof(StoredValue));
	decoder->last = palloc(decoder->layout->ncolumns * sizeof(StoredValue));
	decoder->estate = CreateExecutorState();
	for (int i = 0; i < decoder->desc->natts; i++)
		plan_column(decoder, table, i);
	if (decoder->needs_same_key)
		check_same_key(decoder, table);
	MemoryContextSwitchTo(caller);
	table_close(table, NoLock);
}

static const char *
take(const char **at, const char *end, Size length)
{
	const char *start = *at;

	if (length > (Size) (end - start))
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a saved row is cut short")));
	*at += length;
	return start;
}

static StoredValue
take_value(const char **at, const char *end, StoredValue *last)
{
	uint32 length = (unsigned char) *take(at, end, 1);

	if (length == IMAGE_NULL)
		return (StoredValue){NULL, 0};
	if (length == IMAGE_REPEAT)
		return *last;
	if (length == IMAGE_LONG)
		memcpy(&length, take(at, end, sizeof(uint32)), sizeof(uint32));
	else
		length--;
	*last = (StoredValue){take(at, end, length), length};
	return *last;
}

static Datum
raw_datum(StoredValue value, int16 length, bool by_value)
{
	char *copy;

	if (length == -1)
		return PointerGetDatum(cstring_to_text_with_len(value.data, (int) value.length));
	if (value.length != (uint32) length)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a saved value has the wrong length")));
	copy = memcpy(palloc(length), value.data, length);
	return fetch_att(copy, by_value, length);
}

static char *
stored_text(const Layout *layout, int index, StoredValue value)
{
	Oid type = layout->columns[index].type;
	char *string;

	if (OidIsValid(type))
	{
		int16 length;
		bool by_value;
		Oid output;
		bool is_varlena;

		get_typlenbyval(type, &length, &by_value);
		getTypeOutputInfo(type, &output, &is_varlena);
		string = OidOutputFunctionCall(output, raw_datum(value, length, by_value));
	}
	else
		string = pnstrdup(value.data, value.length);

	if (layout->encoding == GetDatabaseEncoding())
		return string;
	return pg_any_to_server(string, (int) strlen(string), layout->encoding);
}

static void
decode_column(RowDecoder *decoder, int index, bool keys_only)
{
	DecodedColumn *column = &decoder->columns[index];
	Form_pg_attribute attribute = TupleDescAttr(decoder->desc, index);
	Datum *result = &decoder->row->tts_values[index];
	char *string = keys_only ? NULL : column->added_value;

	if (column->stored >= 0 && decoder->stored[column->stored].data != NULL)
	{
		StoredValue value = decoder->stored[column->stored];

		if (column->as_stored)
		{
			*result = raw_datum(value, attribute->attlen, attribute->attbyval);
			decoder->row->tts_isnull[index] = false;
			return;
		}
		string = stored_text(decoder->layout, column->stored, value);
	}

	string = layout_present_label(decoder->layout, NameStr(attribute->attname), string);
	decoder->row->tts_isnull[index] = string == NULL;
	*result = string ? InputFunctionCall(&column->input, string, column->input_param,
										 column->base_typmod)
					 : (Datum) 0;
}

static void
decode_row(RowDecoder *decoder, bool keys_only)
{
	TupleTableSlot *row = ExecClearTuple(decoder->row);

	for (int i = 0; i < decoder->desc->natts; i++)
		decode_column(decoder, i, keys_only);
	ExecStoreVirtualTuple(row);

	for (int i = 0; i < decoder->desc->natts && !keys_only; i++)
		if (decoder->columns[i].computed != NULL)
		{
			ExprContext *context = GetPerTupleExprContext(decoder->estate);

			context->ecxt_scantuple = row;
			row->tts_values[i] =
				ExecEvalExpr(decoder->columns[i].computed, context, &row->tts_isnull[i]);
		}
}

void
decoder_complete_row(RowDecoder *decoder)
{
	decode_row(decoder, false);
}

static void
describe_decoding(void *decoder)
{
	errcontext("reading saved rows of \"%s\" as its columns are now",
			   ((RowDecoder *) decoder)->table_name);
}

void
decode_images(RowDecoder *decoder, int64 layout_id, const bytea *images, bool keys_only,
			  ImageCallback callback, void *arg)
{
	const char *at = VARDATA(images);
	const char *end = (const char *) images + VARSIZE(images);
	ErrorContextCallback context = {error_context_stack, describe_decoding, decoder};

	if (decoder->layout == NULL || decoder->layout->id != layout_id)
		use_layout(decoder, layout_id);

	error_context_stack = &context;
	memset(decoder->last, 0, decoder->layout->ncolumns * sizeof(StoredValue));
	while (at < end)
	{
		MemoryContext caller = MemoryContextSwitchTo(decoder->row_context);
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < decoder->layout->ncolumns; i++)
			decoder->stored[i] = take_value(&at, end, &decoder->last[i]);
		foreach (cell, decoder->first_columns)
			decode_column(decoder, lfirst_int(cell), keys_only);
		if (decoder->first_columns == NIL)
			decode_row(decoder, keys_only);
		callback(decoder->row->tts_values, decoder->row->tts_isnull, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(decoder->row_context);
	}
	error_context_stack = context.previous;
}
