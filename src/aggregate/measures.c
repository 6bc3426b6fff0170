/*
 * measures.c
 *	  The columns that keep an aggregate's query.
 *
 * First come the query's own. Behind them is what it takes to add rows and to take them
 * away. Whatever the query computes from its aggregates, as an average, is a generated
 * column.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "aggregate/measures.h"
#include "aggregate/shape.h"
#include "base/query.h"

#define FUNCTIONS_HINT "Use count, sum, avg, min, max, reorg_first and reorg_last."

typedef struct Columns
{
	List *measures;
	List *keys;
	Measure *claim; /* a column of the query's, which the next measure for it takes */
} Columns;

static Expr *
of_type(Oid type)
{
	return (Expr *) makeNullConst(type, -1, InvalidOid);
}

static Expr *
integer(int value)
{
	return (Expr *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(value),
							  false, true);
}

/* The value is not worked out for a row that fails the condition, which may be NULL. */
static Expr *
only_if(Expr *condition, Expr *value, Expr *otherwise)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	if (condition == NULL)
		return value;
	when->expr = condition;
	when->result = value;
	choice->casetype = exprType((Node *) value);
	choice->casecollid = exprCollation((Node *) value);
	choice->args = list_make1(when);
	choice->defresult =
		otherwise ? otherwise
				  : (Expr *) makeNullConst(choice->casetype, -1, choice->casecollid);
	when->location = choice->location = -1;
	return (Expr *) choice;
}

/* One that is the same is shared. */
static Measure *
add_measure(Columns *columns, Measure wanted, bool may_claim)
{
	Measure *measure = may_claim ? columns->claim : NULL;
	ListCell *cell;

	foreach (cell,
			 measure == NULL && strcmp(wanted.role, "pick") != 0 ? columns->measures : NIL)
	{
		Measure *other = lfirst(cell);

		if (strcmp(other->role, wanted.role) == 0 && equal(other->input, wanted.input))
			return other;
	}
	if (measure == NULL)
	{
		measure = palloc0(sizeof(Measure));
		columns->measures = lappend(columns->measures, measure);
		measure->place = list_length(columns->measures);
	}
	wanted.place = measure->place;
	wanted.name = measure->name;
	*measure = wanted;
	return measure;
}

/* Of the rows that pass the filter and have the value. Either may be NULL. */
static Measure *
add_count(Columns *columns, Expr *filter, Expr *value, bool may_claim)
{
	NullTest *test = makeNode(NullTest);
	Expr *one;

	test->arg = value;
	test->nulltesttype = IS_NOT_NULL;
	test->location = -1;
	one = only_if(filter, only_if(value ? (Expr *) test : NULL, integer(1), integer(0)),
				  integer(0));
	return add_measure(columns, (Measure){0, "count", NULL, of_type(INT8OID), one},
					   may_claim);
}

static Expr *
column_of(const Measure *measure)
{
	Node *result = (Node *) measure->result;

	return (Expr *) makeVar(1, (AttrNumber) measure->place, exprType(result),
							exprTypmod(result), exprCollation(result), 0);
}

static Measure *
add_sum(Columns *columns, const Aggref *call, Expr *value, bool may_claim)
{
	Oid type = exprType((Node *) value);
	int counter = add_count(columns, call->aggfilter, value, false)->place;

	if (type == FLOAT4OID || type == FLOAT8OID || type == MONEYOID)
		refuse_query(psprintf("a sum or an average of %s", format_type_be(type)),
					 "Cast the value to numeric.");
	type = getBaseType(type);
	type = type == INT2OID || type == INT4OID ? INT8OID
		   : type == INT8OID				  ? NUMERICOID
											  : type;
	return add_measure(columns,
					   (Measure){0, "sum", NULL, of_type(type),
								 only_if(call->aggfilter, value, NULL), counter},
					   may_claim);
}

static Expr *
cast(Expr *value, Oid type)
{
	return (Expr *) coerce_to_target_type(NULL, (Node *) value, exprType((Node *) value),
										  type, -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST,
										  -1);
}

/* As avg() divides. A sum of no values is NULL, so it never does so by zero. */
static Expr *
average(const Columns *columns, const Measure *sum, Oid type)
{
	Expr *count = column_of(list_nth(columns->measures, sum->counter - 1));

	return (Expr *) makeFuncExpr(
		type == INTERVALOID ? F_INTERVAL_DIV : F_NUMERIC_DIV, type,
		list_make2(cast(column_of(sum), type),
				   cast(count, type == INTERVALOID ? FLOAT8OID : type)),
		InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

/* A pick may be NULL. If a domain forbade that, a dump could not be restored. */
static Expr *
without_domain(Expr *value)
{
	int32 typmod = exprTypmod((Node *) value);
	Oid type = getBaseTypeAndTypmod(exprType((Node *) value), &typmod);

	if (type == exprType((Node *) value))
		return value;
	return (Expr *) makeRelabelType(value, type, typmod, exprCollation((Node *) value),
									COERCE_EXPLICIT_CAST);
}

/* The last is kept as the first in the opposite order. */
static Measure *
add_pick(Columns *columns, const Aggref *call, Expr *value, bool is_last, bool may_claim)
{
	int counter = add_count(columns, call->aggfilter, NULL, false)->place;
	List *parts = list_make1(add_measure(
		columns,
		(Measure){0, "pick", NULL, without_domain((Expr *) call),
				  only_if(call->aggfilter, without_domain(value), NULL), counter},
		may_claim));
	char *ordering = "";
	ListCell *cell;

	if (call->aggorder == NIL)
		refuse_query("a first or a last that has no ORDER BY",
					 "Write it as reorg_last(value ORDER BY block_number, log_index).");
	foreach (cell, call->aggorder)
	{
		SortGroupClause *order = lfirst(cell);
		Expr *key = without_domain((Expr *) get_sortgroupclause_expr(order, call->args));
		TypeCacheEntry *type =
			lookup_type_cache(exprType((Node *) key), TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
		Measure *part =
			add_measure(columns,
						(Measure){0, "pick", NULL, key, only_if(call->aggfilter, key, NULL),
								  counter, .is_witness = *ordering == '\0'},
						false);

		if (order->sortop != type->lt_opr && order->sortop != type->gt_opr)
			refuse_query("ORDER BY ... USING", "Use ASC or DESC.");
		ordering =
			psprintf("%s%sc%d %s NULLS %s", ordering, *ordering ? ", " : "", part->place,
					 (order->sortop == type->lt_opr) != is_last ? "ASC" : "DESC",
					 order->nulls_first != is_last ? "FIRST" : "LAST");
		parts = lappend(parts, part);
	}
	foreach (cell, parts)
		((Measure *) lfirst(cell))->ordering = ordering;
	return linitial(parts);
}

static Expr *
add_call(Columns *columns, const Aggref *call, bool may_claim)
{
	const char *name = get_func_name(call->aggfnoid);
	bool is_built_in = get_func_namespace(call->aggfnoid) == PG_CATALOG_NAMESPACE;
	Expr *value = call->aggstar || call->args == NIL
					  ? NULL
					  : linitial_node(TargetEntry, call->args)->expr;

	if (call->aggdistinct != NIL)
		refuse_query(
			"DISTINCT",
			"Group by that value too, and count the groups when you read the table.");
	if (is_built_in && strcmp(name, "count") == 0)
		return column_of(add_count(columns, call->aggfilter, value, may_claim));
	if (is_built_in && strcmp(name, "sum") == 0)
		return column_of(add_sum(columns, call, value, may_claim));
	if (is_built_in && strcmp(name, "avg") == 0)
		return average(columns, add_sum(columns, call, value, false), call->aggtype);
	if (is_built_in && (strcmp(name, "min") == 0 || strcmp(name, "max") == 0))
		return column_of(add_measure(columns,
									 (Measure){0, name, NULL, (Expr *) call,
											   only_if(call->aggfilter, value, NULL),
											   .is_witness = true},
									 may_claim));
	if (getExtensionOfObject(ProcedureRelationId, call->aggfnoid) ==
			get_extension_oid(PRIVATE_SCHEMA, false) &&
		(strcmp(name, "reorg_first") == 0 || strcmp(name, "reorg_last") == 0))
		return column_of(
			add_pick(columns, call, value, strcmp(name, "reorg_last") == 0, may_claim));
	refuse_query(psprintf("the function %s", name), FUNCTIONS_HINT);
}

/* NOLINTBEGIN(misc-no-recursion): the mutator checks the depth of the stack */
static Node *
over_columns(Node *node, Columns *columns)
{
	ListCell *cell;

	if (node == NULL)
		return NULL;
	foreach (cell, columns->keys)
		if (equal(node, ((Measure *) lfirst(cell))->input))
			return (Node *) column_of(lfirst(cell));
	if (IsA(node, Aggref))
		return (Node *) add_call(columns, (Aggref *) node,
								 columns->claim->result == (Expr *) node);
	if (IsA(node, Var) || IsA(node, GroupingFunc))
		refuse_query("a column that is neither grouped nor aggregated",
					 "Add it to GROUP BY.");
	return expression_tree_mutator(node, over_columns, columns);
}
/* NOLINTEND(misc-no-recursion) */

static void
add_keys(Columns *columns, Query *query)
{
	ListCell *cell;

	foreach (cell, query->groupClause)
	{
		SortGroupClause *clause = lfirst(cell);
		const TargetEntry *target = get_sortgroupclause_tle(clause, query->targetList);
		char *equality = private_string("SELECT reorg_guard.operator_sql($1)",
										SQL_ARGS(oid_arg(clause->eqop)));

		columns->claim =
			target->resjunk ? NULL : list_nth(columns->measures, target->resno - 1);
		columns->keys = lappend(columns->keys,
								add_measure(columns,
											(Measure){0, "key", NULL, target->expr,
													  target->expr, .ordering = equality},
											true));
	}
}

/* The last two count a group's rows, and have the lowest height that any has had. */
List *
measures_of(Query *query, Expr *height)
{
	Columns columns = {0};
	int width;
	ListCell *cell;

	foreach (cell, query->targetList)
	{
		const TargetEntry *target = lfirst(cell);
		Measure *measure = palloc(sizeof(Measure));

		*measure = (Measure){target->resno, "computed", target->resname, target->expr};
		if (!target->resjunk)
			columns.measures = lappend(columns.measures, measure);
	}
	width = list_length(columns.measures);
	add_keys(&columns, query);
	for (int i = 0; i < width; i++)
	{
		Measure *measure = columns.claim = list_nth(columns.measures, i);
		Node *computed =
			measure->input ? NULL : over_columns((Node *) measure->result, &columns);

		if (measure->input == NULL)
			measure->result = (Expr *) computed;
	}
	(void) add_measure(&columns, (Measure){0, "rows", NULL, of_type(INT8OID), integer(1)},
					   false);
	(void) add_measure(
		&columns, (Measure){0, "lowest", NULL, of_type(INT8OID), cast(height, INT8OID)},
		false);
	return columns.measures;
}
