/*
 * layout.c
 *	  The columns that row images were written with.
 *
 * Images are matched to a table's present columns by name. schema/guard/layouts.sql
 * keeps the names current, and notes what a new column held and which enum
 * labels were renamed.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/layout.h"

/* The columns of reorg_guard.layout. */
enum
{
	COL_GUARD_ID,
	COL_ID,
	COL_NAMES,
	COL_TYPES,
	COL_TYPMODS,
	COL_KEY_COLUMNS,
	COL_ENCODING,
	COL_BIG_ENDIAN,
	COL_ADDED_NAMES,
	COL_ADDED_VALUES,
	COL_RELABELED,
	COL_OLD_LABELS,
	COL_NEW_LABELS,
	COL_OUTDATED
};

/*
 * These types hold no OID and keep their on-disk form through pg_upgrade, so
 * their bytes mean the same after a dump. Any other type goes through its text.
 */
bool
type_is_stored_raw(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
		case CASHOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case INTERVALOID:
		case UUIDOID:
		case BYTEAOID:
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return true;
		default:
			return false;
	}
}

static bool
is_big_endian(void)
{
#ifdef WORDS_BIGENDIAN
	return true;
#else
	return false;
#endif
}

/* It has no id until it is registered. */
Layout *
layout_of_table(Relation table)
{
	TupleDesc desc = RelationGetDescr(table);
	Bitmapset *keys = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	Layout *layout = palloc0(sizeof(Layout));

	layout->columns = palloc0(desc->natts * sizeof(LayoutColumn));
	layout->encoding = GetDatabaseEncoding();
	layout->big_endian = is_big_endian();
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		LayoutColumn *column = &layout->columns[layout->ncolumns];

		if (attribute->attisdropped ||
			attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			continue;
		column->name = pstrdup(NameStr(attribute->attname));
		column->typmod = attribute->atttypmod;
		column->type = getBaseTypeAndTypmod(attribute->atttypid, &column->typmod);
		if (!type_is_stored_raw(column->type))
			column->type = InvalidOid;
		column->is_key =
			bms_is_member(attribute->attnum - FirstLowInvalidHeapAttributeNumber, keys);
		layout->ncolumns++;
	}
	return layout;
}

static int
read_array(const StoreScan *scan, int column, Datum **values, bool **nulls)
{
	ArrayType *array = column_copy(scan, column);
	int16 length;
	bool by_value;
	char align;
	int count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align, values, nulls,
					  &count);
	return count;
}

static char **
read_strings(const StoreScan *scan, int column, int *count)
{
	Datum *values;
	bool *nulls;
	char **strings;

	*count = read_array(scan, column, &values, &nulls);
	strings = palloc(*count * sizeof(char *));
	for (int i = 0; i < *count; i++)
		strings[i] = nulls[i] ? NULL : TextDatumGetCString(values[i]);
	return strings;
}

static Layout *
layout_from_row(const StoreScan *scan)
{
	Layout *layout = palloc0(sizeof(Layout));
	char **names = read_strings(scan, COL_NAMES, &layout->ncolumns);
	Datum *types;
	Datum *typmods;
	Datum *keys;

	read_array(scan, COL_TYPES, &types, NULL);
	read_array(scan, COL_TYPMODS, &typmods, NULL);
	read_array(scan, COL_KEY_COLUMNS, &keys, NULL);
	layout->columns = palloc(layout->ncolumns * sizeof(LayoutColumn));
	for (int i = 0; i < layout->ncolumns; i++)
		layout->columns[i] =
			(LayoutColumn){names[i], DatumGetObjectId(types[i]), DatumGetInt32(typmods[i]),
						   DatumGetBool(keys[i])};

	layout->id = column_int64(scan, COL_ID);
	layout->encoding = pg_char_to_encoding(column_string(scan, COL_ENCODING));
	layout->big_endian = column_bool(scan, COL_BIG_ENDIAN);
	layout->outdated = column_bool(scan, COL_OUTDATED);
	layout->added_names = read_strings(scan, COL_ADDED_NAMES, &layout->nadded);
	layout->added_values = read_strings(scan, COL_ADDED_VALUES, &layout->nadded);
	layout->relabeled = read_strings(scan, COL_RELABELED, &layout->nrelabeled);
	layout->old_labels = read_strings(scan, COL_OLD_LABELS, &layout->nrelabeled);
	layout->new_labels = read_strings(scan, COL_NEW_LABELS, &layout->nrelabeled);
	return layout;
}

static bool
layouts_equal(const Layout *stored, const Layout *current)
{
	if (stored->ncolumns != current->ncolumns || stored->encoding != current->encoding ||
		stored->big_endian != current->big_endian || stored->nrelabeled > 0 ||
		stored->outdated)
		return false;
	for (int i = 0; i < stored->ncolumns; i++)
	{
		const LayoutColumn *a = &stored->columns[i];
		const LayoutColumn *b = &current->columns[i];

		if (a->name == NULL || strcmp(a->name, b->name) != 0 || a->type != b->type ||
			a->typmod != b->typmod || a->is_key != b->is_key)
			return false;
	}
	return true;
}

static void
insert_layout(Layout *layout, int64 guard_id)
{
	ArrayBuildState *names = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ArrayBuildState *types = initArrayResult(OIDOID, CurrentMemoryContext, false);
	ArrayBuildState *typmods = initArrayResult(INT4OID, CurrentMemoryContext, false);
	ArrayBuildState *keys = initArrayResult(BOOLOID, CurrentMemoryContext, false);
	StoreRow row = {0};

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		accumArrayResult(names, CStringGetTextDatum(column->name), false, TEXTOID, NULL);
		accumArrayResult(types, ObjectIdGetDatum(column->type), false, OIDOID, NULL);
		accumArrayResult(typmods, Int32GetDatum(column->typmod), false, INT4OID, NULL);
		accumArrayResult(keys, BoolGetDatum(column->is_key), false, BOOLOID, NULL);
	}

	layout->id = store_nextval(LAYOUT_SEQUENCE);
	row_set_int64(&row, COL_GUARD_ID, guard_id);
	row_set_int64(&row, COL_ID, layout->id);
	row_set(&row, COL_NAMES, makeArrayResult(names, CurrentMemoryContext));
	row_set(&row, COL_TYPES, makeArrayResult(types, CurrentMemoryContext));
	row_set(&row, COL_TYPMODS, makeArrayResult(typmods, CurrentMemoryContext));
	row_set(&row, COL_KEY_COLUMNS, makeArrayResult(keys, CurrentMemoryContext));
	row_set_string(&row, COL_ENCODING, pg_encoding_to_char(layout->encoding));
	row_set(&row, COL_BIG_ENDIAN, BoolGetDatum(layout->big_endian));
	for (int column = COL_ADDED_NAMES; column <= COL_NEW_LABELS; column++)
		row_set_pointer(&row, column, construct_empty_array(TEXTOID));
	row_set(&row, COL_OUTDATED, BoolGetDatum(false));
	store_insert(LAYOUT_TABLE, &row);
}

/* Give a layout the id of the same one if it is stored, and store it if not. */
void
layout_register(Layout *layout, int64 guard_id)
{
	StoreScan scan;

	scan_begin(&scan, LAYOUT_BY_ID, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard_id);
	while (layout->id == 0 && scan_next(&scan, BackwardScanDirection))
	{
		Layout *stored = layout_from_row(&scan);

		if (layouts_equal(stored, layout))
			layout->id = stored->id;
	}
	scan_end(&scan);

	if (layout->id == 0)
		insert_layout(layout, guard_id);
}

/*
 * It is matched with the catalog, so it is read as that is: whatever the query's snapshot.
 */
Layout *
layout_by_id(int64 guard_id, int64 id)
{
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(store_oid(LAYOUT_TABLE)));
	StoreScan scan;
	Layout *layout;

	scan_begin(&scan, LAYOUT_BY_ID, snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard_id);
	scan_where(&scan, 2, BTEqualStrategyNumber, id);
	if (!scan_next(&scan, ForwardScanDirection))
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("row layout %lld is missing", (long long) id)));
	layout = layout_from_row(&scan);
	scan_end(&scan);
	UnregisterSnapshot(snapshot);

	if (layout->big_endian != is_big_endian())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("these rows were saved on a machine of another byte order"),
						errhint("Read them there, with reorg_retracted().")));
	return layout;
}

/* The text of a saved value, after the renames of enum labels in its column. */
char *
layout_present_label(const Layout *layout, const char *column, char *label)
{
	for (int i = 0; i < layout->nrelabeled && label != NULL; i++)
		if (layout->relabeled[i] != NULL && strcmp(layout->relabeled[i], column) == 0 &&
			strcmp(layout->old_labels[i], label) == 0)
			label = layout->new_labels[i];
	return label;
}

/* Reading the latest rows is what detects a stale snapshot. */
void
layouts_visit(int64 guard_id)
{
	StoreScan scan;

	scan_begin(&scan, LAYOUT_BY_ID, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, guard_id);
	while (scan_next(&scan, ForwardScanDirection))
		;
	scan_end(&scan);
}
