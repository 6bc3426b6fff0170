/*
 * work.c
 *	  Arithmetic on the work of blocks.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "lineage/work.h"

static Numeric
work_plus(Numeric a, Numeric b)
{
	return DatumGetNumeric(
		DirectFunctionCall2(numeric_add, NumericGetDatum(a), NumericGetDatum(b)));
}

Numeric
work_minus(Numeric a, Numeric b)
{
	return DatumGetNumeric(
		DirectFunctionCall2(numeric_sub, NumericGetDatum(a), NumericGetDatum(b)));
}

int
work_compare(Numeric a, Numeric b)
{
	return DatumGetInt32(
		DirectFunctionCall2(numeric_cmp, NumericGetDatum(a), NumericGetDatum(b)));
}

void
add_work(Numeric *total, const Header *header)
{
	Numeric work = header_work(header);
	Numeric sum = work_plus(*total, work);

	if (work != header->work)
		pfree(work);
	pfree(*total);
	*total = sum;
}

void
check_work(Numeric work)
{
	if (numeric_is_nan(work) || numeric_is_inf(work) ||
		DatumGetBool(DirectFunctionCall2(numeric_lt, NumericGetDatum(work),
										 NumericGetDatum(int64_to_numeric(0)))))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("work %s is out of range", DatumGetCString(DirectFunctionCall1(
												   numeric_out, NumericGetDatum(work)))),
			 errhint("Pass the block's own work, 0 or more, or NULL to count it as 1.")));
}
