/*
 * implied.c
 *	  Let a query's conditions on a view reach the indexes behind it.
 *
 * A view may show a chain's name where the index has its id. The planner can join the two,
 * but then it no longer knows that the index gives the rows in order. So the view states
 *
 *		reorg_guard.implied(chain_id = reorg_guard.id_of_chain(name), name)
 *
 * whose condition must be true of every row. In a query that says name = 'eth', this is
 * planned as chain_id = reorg_guard.id_of_chain('eth'). In any other it costs nothing.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"

typedef struct Binding
{
	Node *column;
	Node *value;
} Binding;

static bool
is_fixed(Node *node)
{
	return !contain_vars_of_level(node, 0) && !contain_volatile_functions(node) &&
		   !contain_subplans(node);
}

/* Under another collation, texts might be equal without being the same. */
static Node *
value_in_test(const OpExpr *test, Node *column)
{
	Node *value;

	if (get_opcode(test->opno) != F_TEXTEQ || test->inputcollid != exprCollation(column))
		return NULL;
	if (equal(linitial(test->args), column))
		value = lsecond(test->args);
	else if (equal(lsecond(test->args), column))
		value = linitial(test->args);
	else
		return NULL;
	return is_fixed(value) ? value : NULL;
}

/*
 * What the WHERE clauses say that the column is, or NULL. Those under a JOIN are not read.
 */
static Node *
fixed_value(FromExpr *query, Node *column)
{
	List *clauses = list_make1(query);
	Node *value = NULL;

	for (int i = 0; i < list_length(clauses) && value == NULL; i++)
	{
		Node *clause = list_nth(clauses, i);

		if (clause == NULL)
			continue;
		if (IsA(clause, OpExpr))
			value = value_in_test((OpExpr *) clause, column);
		else if (is_andclause(clause))
			clauses = list_concat(clauses, ((BoolExpr *) clause)->args);
		else if (IsA(clause, List))
			clauses = list_concat(clauses, (List *) clause);
		else if (IsA(clause, FromExpr))
			clauses = list_concat(lappend(clauses, ((FromExpr *) clause)->quals),
								  ((FromExpr *) clause)->fromlist);
	}
	return value;
}

static Node *
substitute(Node *node, Binding *binding)
{
	if (equal(node, binding->column))
		return copyObjectImpl(binding->value);
	return expression_tree_mutator(node, substitute, binding);
}

SQL_FUNCTION(reorg_guard_implied_support);

Datum
reorg_guard_implied_support(PG_FUNCTION_ARGS)
{
	SupportRequestSimplify *request = (SupportRequestSimplify *) PG_GETARG_POINTER(0);
	Binding binding;

	if (!IsA(request, SupportRequestSimplify) || request->root == NULL ||
		request->root->parse == NULL)
		PG_RETURN_POINTER(NULL);

	binding.column = lsecond(request->fcall->args);
	binding.value = IsA(binding.column, Var)
						? fixed_value(request->root->parse->jointree, binding.column)
						: NULL;
	if (binding.value == NULL)
		PG_RETURN_POINTER(makeBoolConst(true, false));
	PG_RETURN_POINTER(eval_const_expressions(
		request->root, substitute(linitial(request->fcall->args), &binding)));
}

SQL_FUNCTION(reorg_guard_implied);

/* reorg_guard.implied(condition, column) */
Datum
reorg_guard_implied(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(true);
}
