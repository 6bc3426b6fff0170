/*
 * wanted.c
 *	  The keys that a query asks of a state table's view.
 *
 * PostgreSQL passes no condition into a function. So while a query is planned, the support
 * function of earlier_rows() looks among the conditions on its result for an equality on
 * each column of the key, and makes their values its last arguments. The conditions stay,
 * so it is always right to ignore those values.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/values.h"
#include "state/wanted.h"

/* Each is tested against each batch, so for more it is quicker to read everything. */
#define MAX_WANTED_KEYS 1024

static RelOptInfo *
relation_of_call(const PlannerInfo *root, const Node *call)
{
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RangeTblEntry *entry = root->simple_rte_array[i];

		if (entry != NULL && list_length(entry->functions) == 1 &&
			linitial_node(RangeTblFunction, entry->functions)->funcexpr == call)
			return root->simple_rel_array[i];
	}
	return NULL;
}

static bool
is_column(const Node *node, const KeyColumn *column)
{
	if (IsA(node, RelabelType))
		node = (const Node *) ((const RelabelType *) node)->arg;
	return IsA(node, Var) && ((const Var *) node)->varattno == column->place + 1;
}

static bool
is_fixed(Node *node)
{
	return !contain_var_clause(node) && !contain_volatile_functions(node) &&
		   !contain_subplans(node);
}

/* Does it mean by "equal" what the primary key does? */
static bool
is_key_equality(const StateKey *key, int column, Oid operator, Oid collation)
{
	Oid family =
		lookup_type_cache(key->columns[column].type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	return collation == key->matchers[column].collation &&
		   get_op_opfamily_strategy(operator, family) == BTEqualStrategyNumber;
}

/* The x of "column = x" or "column = ANY (x)", or NULL. */
static Node *
value_in(const Expr *condition, const StateKey *key, int column)
{
	const KeyColumn *own = &key->columns[column];

	if (IsA(condition, OpExpr))
	{
		const OpExpr *test = (const OpExpr *) condition;

		if (!is_key_equality(key, column, test->opno, test->inputcollid))
			return NULL;
		if (is_column(linitial(test->args), own))
			return lsecond(test->args);
		return is_column(lsecond(test->args), own) ? linitial(test->args) : NULL;
	}
	if (IsA(condition, ScalarArrayOpExpr))
	{
		const ScalarArrayOpExpr *test = (const ScalarArrayOpExpr *) condition;

		if (test->useOr && !type_is_array(own->type) &&
			is_key_equality(key, column, test->opno, test->inputcollid) &&
			is_column(linitial(test->args), own))
			return lsecond(test->args);
	}
	return NULL;
}

static Node *
value_of_column(const RelOptInfo *relation, const StateKey *key, int column)
{
	ListCell *cell;

	foreach (cell, relation->baserestrictinfo)
	{
		Node *value = value_in(lfirst_node(RestrictInfo, cell)->clause, key, column);

		if (value != NULL && is_fixed(value))
			return value;
	}
	return NULL;
}

/* The call is the planner's own copy, from which it will make the plan. */
static bool
pass_wanted_keys(const PlannerInfo *root, FuncExpr *call)
{
	const RelOptInfo *relation = relation_of_call(root, (Node *) call);
	Oid relid = get_typ_typrelid(call->funcresulttype);
	List *args;
	StateKey *key;

	if (relation == NULL || relation->baserestrictinfo == NIL || !OidIsValid(relid) ||
		get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE)
		return false;
	key = state_key_of(relid);
	args = list_truncate(list_copy(call->args), FIRST_WANTED_ARG);
	for (int i = 0; i < key->ncolumns; i++)
	{
		Node *value = value_of_column(relation, key, i);

		if (value == NULL)
			return false;
		args = lappend(args, copyObjectImpl(value));
	}
	call->args = args;
	return true;
}

SQL_FUNCTION(reorg_guard_earlier_rows_support);

/* The estimate of rows is the one request that comes once the conditions are known. */
Datum
reorg_guard_earlier_rows_support(PG_FUNCTION_ARGS)
{
	SupportRequestRows *request = (SupportRequestRows *) PG_GETARG_POINTER(0);

	if (!IsA(request, SupportRequestRows) || request->root == NULL ||
		!IsA(request->node, FuncExpr) ||
		!pass_wanted_keys(request->root, (FuncExpr *) request->node))
		PG_RETURN_POINTER(NULL);
	request->rows = 1;
	PG_RETURN_POINTER(request);
}

/* The values that one column may have. */
typedef struct Choices
{
	Datum *values;
	int count;
} Choices;

static Choices
choices_in_array(Datum value)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	Choices choices = {0};
	int16 length;
	bool by_value;
	char align;
	bool *nulls;
	int count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align, &choices.values,
					  &nulls, &count);
	for (int i = 0; i < count; i++)
		if (!nulls[i])
			choices.values[choices.count++] = choices.values[i];
	return choices;
}

static bool
read_choices(FunctionCallInfo fcinfo, const StateKey *key, int column, KeyMatcher *matcher,
			 Choices *choices)
{
	int arg = FIRST_WANTED_ARG + column;
	Oid type = arg_base_type(fcinfo, arg);
	bool is_list = type_is_array(type) && !type_is_array(key->columns[column].type);

	if (!key_matcher_for(key, column, is_list ? getBaseType(get_element_type(type)) : type,
						 matcher))
		return false;
	if (is_list && !PG_ARGISNULL(arg))
		*choices = choices_in_array(PG_GETARG_DATUM(arg));
	else
		*choices = (Choices){&fcinfo->args[arg].value, PG_ARGISNULL(arg) ? 0 : 1};
	return true;
}

/* Every combination of the columns' choices. False if all keys are to be read instead. */
bool
wanted_from_args(FunctionCallInfo fcinfo, const StateKey *key, Wanted *wanted)
{
	Choices choices[INDEX_MAX_KEYS];
	int64 count = 1;

	if (PG_NARGS() - FIRST_WANTED_ARG != key->ncolumns)
		return false;
	wanted->matchers = palloc(key->ncolumns * sizeof(KeyMatcher));
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!read_choices(fcinfo, key, i, &wanted->matchers[i], &choices[i]))
			return false;
		count *= choices[i].count;
		if (count > MAX_WANTED_KEYS)
			return false;
	}

	wanted->count = (int) count;
	wanted->keys = palloc(count * sizeof(WantedKey));
	for (int number = 0; number < count; number++)
	{
		Datum *values = palloc(key->ncolumns * sizeof(Datum));

		for (int i = 0, rest = number; i < key->ncolumns; rest /= choices[i++].count)
			values[i] = choices[i].values[rest % choices[i].count];
		wanted->keys[number] =
			(WantedKey){values, state_key_hash(key, wanted->matchers, values)};
	}
	return true;
}
