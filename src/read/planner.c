/*
 * planner.c
 *	  What the planner may assume of a view's condition.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "nodes/makefuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "verdict/judge.h"

/*
 * "height <= view_bound()" as an index condition. It is worth its planning time
 * only to a query that wants rows in order, and would otherwise step over all
 * the held ones to find its first.
 */
static List *
bound_condition(SupportRequestIndexCondition *request)
{
	List *args = castNode(FuncExpr, request->node)->args;
	Oid column_type = request->index->opcintype[request->indexcol];
	Oid bound_type = column_type == NUMERICOID ? NUMERICOID : INT8OID;
	Oid argument_type = INT8OID;
	Oid less_equal;
	Oid function;
	Expr *bound;

	if (request->indexarg != 1 || request->index->relam != BTREE_AM_OID ||
		request->root->query_pathkeys == NIL || !IsA(linitial(args), Const))
		return NIL;
	less_equal = get_opfamily_member(request->opfamily, column_type, bound_type,
									 BTLessEqualStrategyNumber);
	if (!OidIsValid(less_equal))
		return NIL;

	function =
		LookupFuncName(list_make2(makeString(PRIVATE_SCHEMA), makeString("view_bound")), 1,
					   &argument_type, false);
	bound = (Expr *) makeFuncExpr(function, INT8OID, list_make1(linitial(args)), InvalidOid,
								  InvalidOid, COERCE_EXPLICIT_CALL);
	if (bound_type == NUMERICOID)
		bound = (Expr *) makeFuncExpr(F_NUMERIC_INT8, NUMERICOID, list_make1(bound),
									  InvalidOid, InvalidOid, COERCE_IMPLICIT_CAST);

	request->lossy = true;
	return list_make1(make_opclause(less_equal, BOOLOID, false, lsecond(args), bound,
									InvalidOid, InvalidOid));
}

SQL_FUNCTION(reorg_guard_shows_support);

Datum
reorg_guard_shows_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (IsA(request, SupportRequestSelectivity))
	{
		/* All but the last few blocks are shown. */
		((SupportRequestSelectivity *) request)->selectivity = 1.0;
		PG_RETURN_POINTER(request);
	}
	if (IsA(request, SupportRequestIndexCondition))
		PG_RETURN_POINTER(bound_condition((SupportRequestIndexCondition *) request));
	PG_RETURN_POINTER(NULL);
}
