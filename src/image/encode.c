/*
 * encode.c
 *	  Pack rows into images.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/spi.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/layout.h"
#include "image/image.h"
#include "image/portable.h"

typedef struct EncodedColumn
{
	int source; /* its index in the rows that we are given */
	int16 length;
	bool by_value;
	bool is_key;
	FmgrInfo *output; /* NULL if it is stored raw */
} EncodedColumn;

struct RowEncoder
{
	int64 layout_id;
	bool needs_settings;
	int ncolumns;
	EncodedColumn columns[FLEXIBLE_ARRAY_MEMBER];
};

/* "source" describes the rows to come: a partition's, or a statement's. */
RowEncoder *
encoder_create(const Guard *guard, TupleDesc source)
{
	Relation table = table_open(guard->relid, AccessShareLock);
	Layout *layout = layout_of_table(table);
	RowEncoder *encoder =
		palloc0(offsetof(RowEncoder, columns) + layout->ncolumns * sizeof(EncodedColumn));

	table_close(table, NoLock);
	layout_register(layout, guard->id);
	encoder->layout_id = layout->id;
	encoder->ncolumns = layout->ncolumns;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		EncodedColumn *column = &encoder->columns[i];
		Form_pg_attribute attribute;
		Oid output;
		bool is_varlena;

		column->source = SPI_fnumber(source, layout->columns[i].name) - 1;
		if (column->source < 0)
			elog(ERROR, "column \"%s\" is missing from a row", layout->columns[i].name);
		attribute = TupleDescAttr(source, column->source);
		column->length = attribute->attlen;
		column->by_value = attribute->attbyval;
		column->is_key = layout->columns[i].is_key;
		if (OidIsValid(layout->columns[i].type))
			continue;

		getTypeOutputInfo(attribute->atttypid, &output, &is_varlena);
		column->output = palloc(sizeof(FmgrInfo));
		fmgr_info(output, column->output);
		encoder->needs_settings |= !type_text_is_portable(attribute->atttypid);
	}
	return encoder;
}

int64
encoder_layout_id(const RowEncoder *encoder)
{
	return encoder->layout_id;
}

bool
encoder_keys_differ(const RowEncoder *encoder, TupleTableSlot *a, TupleTableSlot *b)
{
	for (int i = 0; i < encoder->ncolumns; i++)
	{
		const EncodedColumn *column = &encoder->columns[i];
		bool isnull;

		if (column->is_key && !datum_image_eq(slot_getattr(a, column->source + 1, &isnull),
											  slot_getattr(b, column->source + 1, &isnull),
											  column->by_value, column->length))
			return true;
	}
	return false;
}

void
images_begin(Images *images, const RowEncoder *encoder)
{
	initStringInfo(&images->bytes);
	appendStringInfoSpaces(&images->bytes, VARHDRSZ);
	images->last_values = palloc0(encoder->ncolumns * sizeof(Span));
	images->rows = 0;
}

bytea *
images_finish(Images *images)
{
	SET_VARSIZE(images->bytes.data, images->bytes.len);
	return (bytea *) images->bytes.data;
}

void
images_free(Images *images)
{
	pfree(images->bytes.data);
	pfree(images->last_values);
}

/* A block's rows all have its hash and height, which are often half of their bytes. */
static pg_attribute_always_inline void
append_value(StringInfo bytes, Span *last, const void *value, uint32 length)
{
	char *end;

	if (last->offset != 0 && last->length == length &&
		memcmp(bytes->data + last->offset, value, length) == 0)
	{
		appendStringInfoCharMacro(bytes, (char) IMAGE_REPEAT);
		return;
	}
	if (unlikely((Size) bytes->len + length + 1 + sizeof(uint32) >= (Size) bytes->maxlen))
		enlargeStringInfo(bytes, (int) (length + 1 + sizeof(uint32)));

	end = bytes->data + bytes->len;
	if (length < IMAGE_REPEAT - 1)
		*end++ = (char) (length + 1);
	else
	{
		*end++ = (char) IMAGE_LONG;
		memcpy(end, &length, sizeof(uint32));
		end += sizeof(uint32);
	}
	memcpy(end, value, length);
	*last = (Span){(int) (end - bytes->data), length};
	bytes->len = last->offset + (int) length;
}

static inline void
encode_value(const EncodedColumn *column, Datum value, StringInfo images, Span *last)
{
	if (column->output != NULL)
	{
		char *string = OutputFunctionCall(column->output, value);

		append_value(images, last, string, strlen(string));
	}
	else if (column->by_value)
	{
		Datum bytes;

		store_att_byval(&bytes, value, column->length);

		/* With a constant length, comparing and copying take no call. */
		if (column->length == sizeof(int64))
			append_value(images, last, &bytes, sizeof(int64));
		else if (column->length == sizeof(int32))
			append_value(images, last, &bytes, sizeof(int32));
		else
			append_value(images, last, &bytes, column->length);
	}
	else if (column->length > 0)
		append_value(images, last, DatumGetPointer(value), column->length);
	else
	{
		struct varlena *bytes = PG_DETOAST_DATUM_PACKED(value);

		append_value(images, last, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
	}
}

/* Leaks into the current memory context. */
void
encode_row(RowEncoder *encoder, TupleTableSlot *row, bool keys_only, Images *images)
{
	int guc_level = encoder->needs_settings ? use_portable_settings() : 0;

	images->rows++;
	slot_getallattrs(row);
	for (int i = 0; i < encoder->ncolumns; i++)
	{
		const EncodedColumn *column = &encoder->columns[i];

		if (row->tts_isnull[column->source] || (keys_only && !column->is_key))
			appendStringInfoCharMacro(&images->bytes, IMAGE_NULL);
		else
			encode_value(column, row->tts_values[column->source], &images->bytes,
						 &images->last_values[i]);
	}
	if (encoder->needs_settings)
		AtEOXact_GUC(false, guc_level);
}
