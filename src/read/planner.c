/*
 * planner.c
 *	  What the planner may assume of a view's condition.
 */
#include "postgres.h"

#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/store.h"

/* Whether the query has its own inequality on the height, as for its last blocks. */
static bool
asks_for_range(const SupportRequestIndexCondition *request, const Node *height)
{
	ListCell *cell;

	foreach (cell, request->index->indrestrictinfo)
	{
		const OpExpr *clause = (OpExpr *) lfirst_node(RestrictInfo, cell)->clause;
		int strategy = is_opclause(clause) && list_member(clause->args, height)
						   ? get_op_opfamily_strategy(clause->opno, request->opfamily)
						   : InvalidStrategy;

		if (strategy != InvalidStrategy && strategy != BTEqualStrategyNumber)
			return true;
	}
	return false;
}

static Expr *
compare_with(const SupportRequestIndexCondition *request, int16 strategy, Expr *bound)
{
	Oid opno =
		get_opfamily_member(request->opfamily, request->index->opcintype[request->indexcol],
							exprType((Node *) bound), strategy);

	return OidIsValid(opno)
			   ? make_opclause(opno, BOOLOID, false,
							   lsecond(castNode(FuncExpr, request->node)->args), bound,
							   InvalidOid, InvalidOid)
			   : NULL;
}

/*
 * "height <= bound()" as an index condition. It is worth its planning time to a query that
 * wants rows in order, and would otherwise step over all the held ones to find its first.
 * Where it says all that the view does, it also spares a range of rows a call for each.
 */
static List *
bound_condition(SupportRequestIndexCondition *request, char *bound_name)
{
	List *args = castNode(FuncExpr, request->node)->args;
	bool is_numeric = request->index->opcintype[request->indexcol] == NUMERICOID;
	bool is_exact = list_length(args) == 2 && !is_numeric; /* no hash, and no fraction */
	Oid argument_type = INT8OID;
	Oid function;
	Expr *bound;
	Expr *upper;
	Expr *lower;

	if (request->indexarg != 1 || request->index->relam != BTREE_AM_OID ||
		!IsA(linitial(args), Const) ||
		(request->root->query_pathkeys == NIL &&
		 !(is_exact && asks_for_range(request, lsecond(args)))))
		return NIL;

	/* Views are read before the extension is updated, too. */
	function =
		LookupFuncName(list_make2(makeString(PRIVATE_SCHEMA), makeString(bound_name)), 1,
					   &argument_type, true);
	if (!OidIsValid(function))
		return NIL;
	bound = (Expr *) makeFuncExpr(function, INT8OID, list_make1(linitial(args)), InvalidOid,
								  InvalidOid, COERCE_EXPLICIT_CALL);
	if (is_numeric)
		bound = (Expr *) makeFuncExpr(F_NUMERIC_INT8, NUMERICOID, list_make1(bound),
									  InvalidOid, InvalidOid, COERCE_IMPLICIT_CAST);
	upper = compare_with(request, BTLessEqualStrategyNumber, bound);
	lower = is_exact
				? compare_with(request, BTGreaterEqualStrategyNumber,
							   (Expr *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
												  Int64GetDatum(0), false, FLOAT8PASSBYVAL))
				: NULL;
	request->lossy = lower == NULL;
	return upper == NULL   ? NIL
		   : lower == NULL ? list_make1(upper)
						   : list_make2(upper, lower);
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
	PG_RETURN_POINTER(support((Node *) PG_GETARG_POINTER(0), "cut_bound"));
}
