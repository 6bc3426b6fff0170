/*
 * migration.c
 *	  Keep our views out of the way of ALTER COLUMN TYPE, DROP COLUMN and DROP TABLE.
 *
 * Before such a statement, each view that would block it is set aside: it gets a query that
 * reads nothing. Afterwards it gets its query back, is made anew with other columns, or
 * follows its table. It stays locked, so no other session sees it meanwhile. The SQL half
 * is schema/guard/migration.sql.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/identity.h"
#include "base/query.h"
#include "base/values.h"
#include "base/version.h"
#include "image/view_dependents.h"

/* One thing that a statement does to a table. */
typedef struct Change
{
	const RangeVar *table;
	const char *column; /* NULL if the table is dropped */
	bool drops;
	bool cascades;
} Change;

typedef struct AsideView
{
	const Node *statement;
	Oid view;
	Oid table;
	List *sources; /* the table's number for each column, if they are to be replaced */
} AsideView;

/* Of this transaction. Statements can nest, and one that fails leaves its entries. */
static List *aside_views = NIL;

static void
forget_aside_views(void *arg)
{
	aside_views = NIL;
}

static void
keep_aside_view(const AsideView *aside)
{
	MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);
	MemoryContextCallback *at_end = palloc0(sizeof(MemoryContextCallback));
	AsideView *copy = palloc(sizeof(AsideView));

	at_end->func = forget_aside_views;
	MemoryContextRegisterResetCallback(TopTransactionContext, at_end);
	*copy = *aside;
	copy->sources = list_copy(aside->sources);
	aside_views = lappend(aside_views, copy);
	MemoryContextSwitchTo(previous);
}

static List *
take_aside_views(const Node *statement)
{
	List *taken = NIL;
	ListCell *cell;

	foreach (cell, aside_views)
		if (((AsideView *) lfirst(cell))->statement == statement)
		{
			taken = lappend(taken, lfirst(cell));
			aside_views = foreach_delete_current(aside_views, cell);
		}
	return taken;
}

static Change *
make_change(Change change)
{
	Change *copy = palloc(sizeof(Change));

	*copy = change;
	return copy;
}

/* DROP TABLE ... CASCADE needs no help. */
static List *
changes_of(const Node *statement)
{
	List *changes = NIL;
	ListCell *cell;

	if (IsA(statement, DropStmt) && ((DropStmt *) statement)->behavior != DROP_CASCADE)
	{
		foreach (cell, ((DropStmt *) statement)->objects)
			changes = lappend(changes,
							  make_change((Change){makeRangeVarFromNameList(lfirst(cell)),
												   .drops = true}));
	}
	else if (IsA(statement, AlterTableStmt))
	{
		foreach (cell, ((AlterTableStmt *) statement)->cmds)
		{
			AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);
			Change change = {((AlterTableStmt *) statement)->relation, command->name,
							 .drops = command->subtype == AT_DropColumn};

			/* What cascades goes first, as PostgreSQL drops before it changes types. */
			change.cascades = change.drops && command->behavior == DROP_CASCADE;
			if (change.cascades)
				changes = lcons(make_change(change), changes);
			else if (change.drops || command->subtype == AT_AlterColumnType)
				changes = lappend(changes, make_change(change));
		}
	}
	return changes;
}

static bool
may_make(const Change *change, Oid relid)
{
	return owns_relation(relid, GetUserId()) ||
		   (change->column == NULL && owns_schema(get_rel_namespace(relid), GetUserId()));
}

static void
check_before_lock(const RangeVar *name, Oid relid, Oid old_relid, void *change)
{
	if (OidIsValid(relid) && !may_make(change, relid))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name->relname);
}

static List *
shown_columns(Oid view, Oid table)
{
	Relation shown = relation_open(view, NoLock);
	Relation source = relation_open(table, AccessShareLock);
	List *numbers = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(source); i++)
		if (!TupleDescAttr(RelationGetDescr(source), i)->attisdropped)
			numbers = lappend_int(numbers, i + 1);
	numbers = list_truncate(numbers, RelationGetNumberOfAttributes(shown));
	relation_close(source, NoLock);
	relation_close(shown, NoLock);
	return numbers;
}

typedef struct Obstacle
{
	Oid view;
	Oid table;
	bool shows_column; /* otherwise it only reads the column, of another table */
} Obstacle;

typedef struct Obstacles
{
	MemoryContext context;
	List *list;
} Obstacles;

static void
add_obstacle(TupleTableSlot *row, void *arg)
{
	Obstacles *obstacles = arg;
	MemoryContext previous = MemoryContextSwitchTo(obstacles->context);
	Obstacle *obstacle = palloc(sizeof(Obstacle));

	*obstacle =
		(Obstacle){DatumGetObjectId(row->tts_values[0]),
				   DatumGetObjectId(row->tts_values[1]), DatumGetBool(row->tts_values[2])};
	obstacles->list = lappend(obstacles->list, obstacle);
	MemoryContextSwitchTo(previous);
}

static List *
lock_obstacles_of(const Change *change, Oid relid)
{
	Obstacles obstacles = {CurrentMemoryContext, NIL};
	Identity caller = become_extension_owner();
	ListCell *cell;

	query_run("SELECT * FROM reorg_guard.views_in_the_way($1, $2, $3, $4)",
			  SQL_ARGS(oid_arg(relid), string_arg(change->column), bool_arg(change->drops),
					   bool_arg(change->table->inh)),
			  QUERY_READ_LATEST, add_obstacle, &obstacles);
	resume_identity(caller);
	foreach (cell, obstacles.list)
		LockRelationOid(((Obstacle *) lfirst(cell))->view, AccessExclusiveLock);
	return obstacles.list;
}

/* A reader locks a view and then its table, and so must we. Others get no lock at all. */
static bool
lock_views(const Change *change)
{
	Oid relid = RangeVarGetRelid(change->table, NoLock, true);

	return OidIsValid(relid) && may_make(change, relid) &&
		   lock_obstacles_of(change, relid) != NIL;
}

static AsideView *
aside_view_among(List *views, Oid view)
{
	ListCell *cell;

	foreach (cell, views)
		if (((AsideView *) lfirst(cell))->view == view)
			return lfirst(cell);
	return NULL;
}

/* Adds to views those that this change needs set aside. */
static List *
plan_change(Change *change, List *views)
{
	Oid relid = RangeVarGetRelidExtended(change->table, AccessExclusiveLock, RVR_MISSING_OK,
										 check_before_lock, change);
	List *obstacles = OidIsValid(relid) ? lock_obstacles_of(change, relid) : NIL;
	ListCell *cell;

	foreach (cell, obstacles)
	{
		Obstacle *obstacle = lfirst(cell);
		AsideView *aside = aside_view_among(views, obstacle->view);

		/* DROP TABLE will fail, and list all that depends on the view. */
		if (change->column == NULL && view_has_dependents(obstacle->view))
			continue;
		if (aside == NULL)
		{
			aside = palloc(sizeof(AsideView));
			*aside = (AsideView){.view = obstacle->view, .table = obstacle->table};
			views = lappend(views, aside);
		}
		if (!obstacle->shows_column)
			continue;

		if (change->cascades)
			view_drop_dependents(aside->view);
		view_refuse_dependents(aside->view, change->drops
												? ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST
												: ERRCODE_FEATURE_NOT_SUPPORTED);
		aside->sources = shown_columns(aside->view, aside->table);
	}
	return views;
}

/* Our triggers' conditions name columns. The table is locked as the statement will. */
static void
set_triggers_aside(Change *change)
{
	Oid relid = RangeVarGetRelid(change->table, NoLock, true);

	if (change->column == NULL || !OidIsValid(relid) || !may_make(change, relid) ||
		private_int64("SELECT count(*) FROM reorg_guard.triggers_in_the_way($1, $2)",
					  SQL_ARGS(oid_arg(relid), string_arg(change->column))) == 0)
		return;
	relid = RangeVarGetRelidExtended(change->table, AccessExclusiveLock, RVR_MISSING_OK,
									 check_before_lock, change);
	private_run("SELECT reorg_guard.set_triggers_aside($1, $2)",
				SQL_ARGS(oid_arg(relid), string_arg(change->column)), NULL, NULL);
}

SQL_FUNCTION(reorg_guard_before_migration);

Datum
reorg_guard_before_migration(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);
	List *changes = schema_is_current() ? changes_of(statement) : NIL;
	List *under_views = NIL;
	List *views = NIL;
	ListCell *cell;

	/* A statement that failed may have had the same address. */
	(void) take_aside_views(statement);

	foreach (cell, changes)
		if (lock_views(lfirst(cell)))
			under_views = lappend(under_views, lfirst(cell));
	foreach (cell, under_views)
		views = plan_change(lfirst(cell), views);
	foreach (cell, changes)
		set_triggers_aside(lfirst(cell));

	foreach (cell, views)
	{
		AsideView *aside = lfirst(cell);

		private_run("SELECT reorg_guard.set_aside($1)", SQL_ARGS(oid_arg(aside->view)),
					NULL, NULL);
		aside->statement = statement;
		keep_aside_view(aside);
	}
	PG_RETURN_VOID();
}

static void
put_back(const AsideView *aside)
{
	ArrayBuildState *sources = initArrayResult(INT4OID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach (cell, aside->sources)
		accumArrayResult(sources, Int32GetDatum(lfirst_int(cell)), false, INT4OID, NULL);
	private_run("SELECT reorg_guard.put_back($1, $2)",
				SQL_ARGS(oid_arg(aside->view), built_array_arg(sources)), NULL, NULL);
}

/* The table to which a statement gives a column, or a column's new name; or NULL. */
static const RangeVar *
table_with_new_names(const Node *statement)
{
	ListCell *cell;

	if (IsA(statement, RenameStmt) &&
		((RenameStmt *) statement)->renameType == OBJECT_COLUMN)
		return ((RenameStmt *) statement)->relation;
	if (IsA(statement, AlterTableStmt))
		foreach (cell, ((AlterTableStmt *) statement)->cmds)
			if (lfirst_node(AlterTableCmd, cell)->subtype == AT_AddColumn)
				return ((AlterTableStmt *) statement)->relation;
	return NULL;
}

SQL_FUNCTION(reorg_guard_after_migration);

Datum
reorg_guard_after_migration(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);
	List *views = take_aside_views(statement);
	const RangeVar *table = table_with_new_names(statement);
	ListCell *cell;

	foreach (cell, views)
		put_back(lfirst(cell));
	if (IsA(statement, AlterTableStmt) && changes_of(statement) != NIL &&
		schema_is_current())
		private_run("SELECT reorg_guard.put_triggers_back($1)",
					SQL_ARGS(oid_arg(RangeVarGetRelid(
						((AlterTableStmt *) statement)->relation, NoLock, true))),
					NULL, NULL);
	if (table != NULL && schema_is_current())
		private_run("SELECT reorg_guard.mention_old_views($1),"
					" reorg_guard.follow_lost_column($1, $2)",
					SQL_ARGS(oid_arg(RangeVarGetRelid(table, NoLock, true)),
							 string_arg(IsA(statement, RenameStmt)
											? ((RenameStmt *) statement)->subname
											: NULL)),
					NULL, NULL);
	PG_RETURN_VOID();
}
