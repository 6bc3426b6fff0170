/*
 * shape.c
 *	  What an aggregate's query may be, and the height of each row beneath its grouping.
 *
 * Each of those rows must follow from one row of one source, and from nothing else. Then a
 * change to a source changes the result by the query over the changed rows alone.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"

#include "aggregate/shape.h"
#include "base/compat.h"
#include "base/query.h"

#define HEIGHT_NAME "reorg_guard height"
#define READER_HINT "Leave it out, and apply it when you read the table."
#define JOIN_HINT \
	"Aggregate one table, or several by UNION ALL, and join to the result when you read " \
	"it."

void
refuse_query(const char *what, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("an aggregate cannot be kept exact with %s", what),
					errhint("%s", hint)));
}

/* NOLINTBEGIN(misc-no-recursion): each has checked the depth of the stack */

static bool
inline_named_queries(Node *node, List *named)
{
	RangeTblEntry *entry = (RangeTblEntry *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (IsA(node, SubLink))
		refuse_query("a subquery in an expression", JOIN_HINT);

	/* A subquery's would have the column that it gets for the height. */
	if (IsA(node, Var) && ((Var *) node)->varattno <= 0)
		refuse_query("a system column or a whole row", "Name the columns that you need.");
	if (IsA(node, Query) && ((Query *) node)->cteList != NIL)
		refuse_query("WITH inside a subquery", "Put it at the start of the query.");
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, inline_named_queries, named,
								 QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, inline_named_queries, named);
	foreach (cell, entry->rtekind == RTE_CTE ? named : NIL)
	{
		const CommonTableExpr *query = lfirst(cell);

		if (strcmp(query->ctename, entry->ctename) != 0)
			continue;
		entry->rtekind = RTE_SUBQUERY;
		entry->subquery = (Query *) copyObject(query->ctequery);
		entry->alias = copyObject(entry->eref);
		entry->coltypes = entry->coltypmods = entry->colcollations = NIL;
	}
	return false;
}

static bool
reads_a_table(const RangeTblEntry *entry)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, entry->rtekind == RTE_SUBQUERY ? entry->subquery->rtable : NIL)
		if (reads_a_table(lfirst(cell)))
			return true;
	return entry->rtekind == RTE_RELATION;
}

/* The place in its range table of the one entry that reads a source, or 0. */
static int
find_stream(const Query *query, Node *from)
{
	List *sides;
	int stream = 0;
	ListCell *cell;

	check_stack_depth();
	if (IsA(from, RangeTblRef))
		return reads_a_table(rt_fetch(((RangeTblRef *) from)->rtindex, query->rtable))
				   ? ((RangeTblRef *) from)->rtindex
				   : 0;
	sides = IsA(from, FromExpr)
				? ((FromExpr *) from)->fromlist
				: list_make2(((JoinExpr *) from)->larg, ((JoinExpr *) from)->rarg);
	foreach (cell, sides)
	{
		int own = find_stream(query, lfirst(cell));
		const JoinExpr *join = IsA(from, JoinExpr) ? (JoinExpr *) from : NULL;

		if (own != 0 &&
			(stream != 0 || (join != NULL &&
							 (join->alias != NULL || (join->jointype != JOIN_INNER &&
													  (join->jointype != JOIN_LEFT ||
													   foreach_current_index(cell) > 0))))))
			refuse_query("a join", JOIN_HINT);
		stream += own;
	}
	return stream;
}

static void
refuse_clauses(const Query *query)
{
	if (query->hasWindowFuncs)
		refuse_query("a window function", READER_HINT);
	if (query->distinctClause != NIL)
		refuse_query("DISTINCT", "Group by those columns instead.");
	if (query->limitCount != NULL || query->limitOffset != NULL)
		refuse_query("LIMIT or OFFSET", READER_HINT);
	if (query->havingQual != NULL)
		refuse_query("HAVING", READER_HINT);
	if (query->groupingSets != NIL)
		refuse_query("grouping sets",
					 "Add an aggregate for each, or add up the finest when you read it.");
	if (query->rowMarks != NIL)
		refuse_query("FOR UPDATE", "Leave it out.");
}

typedef struct Sources
{
	Oid height_type;
	List *relids;
	List *types; /* of their heights */
} Sources;

static void add_height_column(RangeTblEntry *entry, Sources *sources);
static Expr *height_of_row(Query *query, Sources *sources);

/* Returns the place of the first query in it. */
static int
add_to_union(Query *query, Node *part, Sources *sources)
{
	SetOperationStmt *operation = (SetOperationStmt *) part;

	check_stack_depth();
	if (IsA(part, RangeTblRef))
	{
		add_height_column(rt_fetch(((RangeTblRef *) part)->rtindex, query->rtable),
						  sources);
		return ((RangeTblRef *) part)->rtindex;
	}
	if (operation->op != SETOP_UNION || !operation->all)
		refuse_query("UNION, INTERSECT or EXCEPT", "Use UNION ALL.");
	operation->colTypes = lappend_oid(operation->colTypes, sources->height_type);
	operation->colTypmods = lappend_int(operation->colTypmods, -1);
	operation->colCollations = lappend_oid(operation->colCollations, InvalidOid);
	(void) add_to_union(query, operation->rarg, sources);
	return add_to_union(query, operation->larg, sources);
}

static Expr *
last_column_of(const Query *query, int place, Oid type)
{
	return (Expr *) makeVar(
		place, (AttrNumber) list_length(rt_fetch(place, query->rtable)->eref->colnames),
		type, -1, InvalidOid, 0);
}

static void
add_height_column(RangeTblEntry *entry, Sources *sources)
{
	Query *query = entry->subquery;
	Expr *height;

	refuse_clauses(query);
	if (query->hasAggs || query->groupClause != NIL)
		refuse_query("a grouping beneath its own",
					 "Keep the inner one, and do the rest when you read it.");
	if (query->sortClause != NIL || entry->lateral)
		refuse_query(entry->lateral ? "a join" : "ORDER BY in a subquery",
					 entry->lateral ? JOIN_HINT : "Leave it out.");
	height = query->setOperations
				 ? last_column_of(query, add_to_union(query, query->setOperations, sources),
								  sources->height_type)
				 : height_of_row(query, sources);
	query->targetList =
		lappend(query->targetList,
				makeTargetEntry(height, (AttrNumber) (list_length(query->targetList) + 1),
								HEIGHT_NAME, false));
	entry->eref->colnames = lappend(entry->eref->colnames, makeString(HEIGHT_NAME));
}

static Expr *
height_of_source(const Query *query, int place, Sources *sources)
{
	RangeTblEntry *entry = rt_fetch(place, query->rtable);
	char *name = private_string("SELECT (reorg_guard.checked_source($1)).height_column",
								SQL_ARGS(oid_arg(entry->relid)));
	AttrNumber column = get_attnum(entry->relid, name);
	const Bitmapset *read = columns_read(query, entry);
	Oid type;
	int32 typmod;
	Oid collation;

	if (entry->tablesample != NULL || !entry->inh)
		refuse_query("ONLY or TABLESAMPLE", "Leave it out.");

	/* The rows that a trigger passes on do not have it. */
	for (int bit = -1; (bit = bms_next_member(read, bit)) >= 0;)
		if (get_attgenerated(entry->relid,
							 (AttrNumber) (bit + FirstLowInvalidHeapAttributeNumber)) ==
			ATTRIBUTE_GENERATED_VIRTUAL)
			refuse_query("a virtual generated column",
						 "Write its expression in the query.");
	get_atttypetypmodcoll(entry->relid, column, &type, &typmod, &collation);
	sources->relids = list_append_unique_oid(sources->relids, entry->relid);
	sources->types = list_append_unique_oid(sources->types, getBaseType(type));
	return (Expr *) coerce_to_target_type(
		NULL, (Node *) makeVar(place, column, type, typmod, collation, 0), type,
		sources->height_type, -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);
}

/*
 * The height of the row that a query's own row comes from. Its subqueries get a column for
 * it.
 */
static Expr *
height_of_row(Query *query, Sources *sources)
{
	int stream = find_stream(query, (Node *) query->jointree);

	if (stream == 0)
		refuse_query("rows that come from no table", "Select from a guarded table.");
	if (rt_fetch(stream, query->rtable)->rtekind == RTE_RELATION)
		return height_of_source(query, stream, sources);
	add_height_column(rt_fetch(stream, query->rtable), sources);
	return last_column_of(query, stream, sources->height_type);
}

/* NOLINTEND(misc-no-recursion) */

/* The height keeps its type if the sources agree on one, since a cast hides an index. */
Expr *
expose_height(Query *query, List **relids)
{
	Sources sources = {INT8OID};

	(void) height_of_row(copyObject(query), &sources);
	if (list_length(sources.types) == 1)
		sources.height_type = linitial_oid(sources.types);
	*relids = sources.relids;
	return height_of_row(query, &sources);
}

/* With the caller's search path. */
Query *
parse_aggregate_query(const char *text)
{
	List *statements = pg_parse_query(text);
	RawStmt *statement = list_length(statements) == 1 ? linitial(statements) : NULL;
	Query *query;
	List *named;

	if (statement == NULL || !IsA(statement->stmt, SelectStmt) ||
		((SelectStmt *) statement->stmt)->intoClause != NULL)
		refuse_query(
			"anything but one SELECT",
			"Pass a query such as SELECT account, sum(amount) FROM transfers GROUP BY 1.");
	query = analyze_statement(statement, text, NULL, 0, NULL);
#if PG_VERSION_NUM >= 180000
	if (query->hasGroupRTE)
	{
		query->targetList =
			(List *) flatten_group_exprs(NULL, query, (Node *) query->targetList);
		query->rtable = list_delete_last(query->rtable);
		query->hasGroupRTE = false;
	}
#endif
	refuse_clauses(query);
	if (query->setOperations != NULL)
		refuse_query("a set operation above its grouping",
					 "Put a UNION ALL in a subquery, and group its rows.");
	if (!query->hasAggs && query->groupClause == NIL)
		refuse_query(
			"no grouping",
			"Add GROUP BY or an aggregate function. For the rows themselves, make a view.");
	if (query->hasRecursive || query->hasModifyingCTE || query->hasTargetSRFs)
		refuse_query(
			"recursion, a write, or a function that returns sets in its select list",
			"Call such a function in FROM, with LATERAL.");
	named = query->cteList;
	query->cteList = NIL;
	(void) inline_named_queries((Node *) query, named);
	if (contain_mutable_functions((Node *) query))
		refuse_query("a function that is not immutable",
					 "Its result must not depend on the time or on settings. For a period, "
					 "use date_bin(), or date_trunc() of block_time AT TIME ZONE 'UTC'.");
	return query;
}
