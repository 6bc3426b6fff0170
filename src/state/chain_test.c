/*
 * chain_test.c
 *	  Tell whether a row of a shared state table is one chain's.
 *
 * A trigger's WHEN cannot do it: one that also fires on INSERT may not name the old row.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "executor/tuptable.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "catalog/guard_relation.h"
#include "state/chain_test.h"

struct ChainTest
{
	AttrNumber column;
	Oid collation;
	Datum value;
	FmgrInfo equals;
};

/* It was in the key when the table was guarded, but a key can be changed. */
static void
check_in_key(const Guard *guard, Relation table, AttrNumber column)
{
	if (!bms_is_member(column - FirstLowInvalidHeapAttributeNumber,
					   RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the primary key of state table %s lacks column \"%s\"",
							   guard_table_name(guard), guard->chain_column),
						errdetail("A reorg of one chain could overwrite another's row."),
						errhint("Put the key back as it was when the table was guarded.")));
}

/* "table" is the guarded one or a partition. NULL if the guard has no chain column. */
ChainTest *
chain_test_create(const Guard *guard, Relation table)
{
	ChainTest *test;
	Form_pg_attribute attribute;
	Oid type;
	Oid input;
	Oid input_param;

	if (guard->chain_column == NULL)
		return NULL;
	test = palloc(sizeof(ChainTest));
	test->column = guard_column(guard, RelationGetRelid(table), guard->chain_column);
	check_in_key(guard, table, test->column);

	attribute = TupleDescAttr(RelationGetDescr(table), test->column - 1);
	type = getBaseType(attribute->atttypid);
	getTypeInputInfo(type, &input, &input_param);
	test->collation = attribute->attcollation;
	test->value = OidInputFunctionCall(input, guard->chain_value, input_param, -1);
	fmgr_info(get_opcode(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr), &test->equals);
	return test;
}

/* NULL for another chain's row, or for none. */
TupleTableSlot *
row_if_of_chain(ChainTest *test, TupleTableSlot *row)
{
	bool isnull = true;
	Datum value = row ? slot_getattr(row, test->column, &isnull) : (Datum) 0;

	if (isnull || !DatumGetBool(FunctionCall2Coll(&test->equals, test->collation, value,
												  test->value)))
		return NULL;
	return row;
}
