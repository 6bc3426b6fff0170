/*
 * planner.c
 *	  What the planner may assume of a view's condition.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/store.h"

/*
 * "height <= bound()" as an index condition. It is worth its planning time
 * only to a query that wants rows in order, and would otherwise step over all
 * the held ones to find its first.
 */
static List *
bound_condition(SupportRequestIndexCondition *request, char *bound_name)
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
		LookupFuncName(list_make2(makeString(PRIVATE_SCHEMA), makeString(bound_name)), 1,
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

static Node *
support(Node *request, char *bound_name)
{
	if (IsA(request, SupportRequestSelectivity))
	{
		/* All but the last few blocks are shown. */
		((SupportRequestSelectivity *) request)->selectivity = 1.0;
		return request;
	}
	if (IsA(request, SupportRequestIndexCondition))
		return (Node *) bound_condition((SupportRequestIndexCondition *) request,
										bound_name);
	return NULL;
}

SQL_FUNCTION(reorg_guard_shows_support);

Datum
reorg_guard_shows_support(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(support((Node *) PG_GETARG_POINTER(0), "view_bound"));
}

SQL_FUNCTION(reorg_guard_cut_support);

Datum
reorg_guard_cut_support(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(support((Node *) PG_GETARG_POINTER(0), "cut_height"));
}
