/*
 * members.c
 *	  The trigger that reports writes, and the changes that take or bring a whole member.
 *
 * TRUNCATE and DROP TABLE fire no row trigger, so a member's places are read before it
 * goes, and reported when the statement has done all that it does. An index often shows
 * that dropping a partition is retention, and then it is not read.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/query.h"
#include "catalog/triggers.h"
#include "verdict/survey.h"
#include "watch/report.h"
#include "watch/sources.h"
#include "watch/via.h"

static void
note_group(const RowGroup *group, void *places)
{
	places_add(places, (Place){group->height, group->spelling});
}

/* Note the places of the rows that a table itself holds. */
static void
read_member(int64 guard_id, Oid member, Effect effect)
{
	Writes *writes = writes_begin(guard_id, ON_MEMBERS_CHANGE);
	Heights heights = height_range(0, MAX_HEIGHT);

	if (writes == NULL || get_rel_relkind(member) != RELKIND_RELATION)
		return;
	if (!can_reach_blocks(writes->guard))
	{
		report_unknown_writes(writes->guard, effect == ROWS_DELETED);
		return;
	}
	heights.member = member;
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	survey(guard_by_id(guard_id, GetActiveSnapshot()), heights, JUST_READING, note_group,
		   &writes->places[effect]);
	PopActiveSnapshot();
}

static void
read_tree(int64 guard_id, Oid top, Effect effect)
{
	List *members = find_all_inheritors(top, AccessShareLock, NULL);
	ListCell *cell;

	foreach (cell, members)
		read_member(guard_id, lfirst_oid(cell), effect);
}

/* For an event table's triggers. It is quick for any other table. */
static void
note_counted(int64 guard_id, List *members, const char *statement)
{
	ListCell *cell;

	foreach (cell, members)
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			private_run("SELECT reorg_guard.note_counted_rows(g, $2, NULL, NULL, $3)"
						" FROM reorg_guard.written_guard($1) g",
						SQL_ARGS(int64_arg(guard_id), oid_arg(lfirst_oid(cell)),
								 string_arg(statement)),
						NULL, NULL);
}

/* Its chunks have no TRUNCATE trigger, and compressed rows go after its own have fired. */
static void
read_hypertable(int64 guard_id, Oid relid)
{
	Writes *writes = writes_begin(guard_id, ON_MEMBERS_CHANGE);

	if (writes != NULL)
		writes->takes_all = true;
	read_tree(guard_id, relid, ROWS_DELETED);
}

/* Anyone may name the function, and a member that has left may still have the trigger. */
static int64
watched_guard(const TriggerData *trigger)
{
	const Trigger *definition = trigger->tg_trigger;
	int64 guard_id =
		definition->tgnargs == 1 ? strtoll(definition->tgargs[0], NULL, 10) : 0;
	bool is_before = TRIGGER_FIRED_BEFORE(trigger->tg_event);
	const Guard *guard = guard_being_written(guard_id);

	if (guard == NULL && is_before)
	{
		const Writes *writes = writes_begin(guard_id, ON_MEMBERS_CHANGE);

		guard = writes ? writes->guard : NULL;
	}
	return guard != NULL && guard_covers(guard, RelationGetRelid(trigger->tg_relation))
			   ? guard_id
			   : NO_GUARD;
}

SQL_FUNCTION(reorg_guard_watch);

/* AFTER the first row of a statement, and BEFORE and AFTER each TRUNCATE. */
Datum
reorg_guard_watch(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	TriggerEvent event = CALLED_AS_TRIGGER(fcinfo) ? trigger->tg_event : 0;
	int64 guard_id;
	Oid relid;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!(TRIGGER_FIRED_BY_TRUNCATE(event) ||
		  (TRIGGER_FIRED_FOR_ROW(event) && TRIGGER_FIRED_AFTER(event))))
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("reorg_guard.watch() must be fired AFTER a row, or by TRUNCATE")));
	guard_id = watched_guard(trigger);
	if (guard_id == NO_GUARD)
		return PointerGetDatum(NULL);

	relid = RelationGetRelid(trigger->tg_relation);
	if (TRIGGER_FIRED_BEFORE(event))
		note_counted(guard_id, list_make1_oid(relid), "TRUNCATE");
	if (TRIGGER_FIRED_BEFORE(event) && is_hypertable(relid))
		read_hypertable(guard_id, relid);
	else if (TRIGGER_FIRED_BEFORE(event))
	{
		read_member(guard_id, relid, ROWS_DELETED);
		source_note_leaving(guard_id, list_make1_oid(relid));
	}
	else
		report_writes(guard_id,
					  TRIGGER_FIRED_BY_INSERT(event)   ? ON_INSERT
					  : TRIGGER_FIRED_BY_UPDATE(event) ? ON_UPDATE
					  : TRIGGER_FIRED_BY_DELETE(event) ? ON_DELETE
													   : ON_MEMBERS_CHANGE,
					  trigger_depth() - 1);
	if (TRIGGER_FIRED_BY_TRUNCATE(event) && TRIGGER_FIRED_AFTER(event))
		sources_apply_leaving();
	return PointerGetDatum(NULL);
}

/* A table that gets or loses a parent. */
typedef struct Link
{
	Oid parent;
	Oid member;
} Link;

static SqlArg
tables_arg(List *relids)
{
	ArrayBuildState *array = initArrayResult(REGCLASSOID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach (cell, relids)
		accumArrayResult(array, ObjectIdGetDatum(lfirst_oid(cell)), false, REGCLASSOID,
						 NULL);
	return built_array_arg(array);
}

static Int64List
guards_losing(Link link, List *dropped)
{
	return private_int64s(
		"SELECT reorg_guard.guards_losing($1, $2, $3)",
		SQL_ARGS(oid_arg(link.parent), oid_arg(link.member), tables_arg(dropped)));
}

/* The rows of a foreign table are not watched, and its server may be why it is leaving. */
static void
note_leaving(int64 guard_id, List *members)
{
	List *trees = NIL;
	ListCell *cell;

	if (writes_begin(guard_id, ON_MEMBERS_CHANGE) == NULL)
		return;
	foreach (cell, members)
		trees = list_concat_unique_oid(trees,
									   find_all_inheritors(lfirst_oid(cell), NoLock, NULL));
	source_note_leaving(guard_id, trees);
	if (private_int64("SELECT reorg_guard.retire_members($1, $2)::int::bigint",
					  SQL_ARGS(int64_arg(guard_id), tables_arg(members))) > 0)
	{
		removed_from(guard_id)->left_holes = true;
		return;
	}
	note_counted(guard_id, trees, "DROP");
	foreach (cell, members)
		read_tree(guard_id, lfirst_oid(cell), ROWS_DELETED);
}

static bool
may_drop(Oid relid)
{
	return owns_relation(relid, GetUserId()) ||
		   owns_schema(get_rel_namespace(relid), GetUserId());
}

/* As DROP TABLE will, so that no row comes between. A partition's parent goes first. */
static void
lock_for_drop(Link link)
{
	if (get_rel_relispartition(link.member))
		LockRelationOid(link.parent, AccessExclusiveLock);
	LockRelationOid(link.member, AccessExclusiveLock);
	(void) find_all_inheritors(link.member, AccessExclusiveLock, NULL);
}

static List *
dropped_relations(const DropStmt *statement)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, statement->objects)
	{
		Oid relid = RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)), NoLock, true);

		if (OidIsValid(relid) && may_drop(relid))
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

static void
before_drop(const DropStmt *statement)
{
	List *dropped = dropped_relations(statement);
	Int64List guard_ids = {0};
	ListCell *member;
	ListCell *parent;

	foreach (member, dropped)
	{
		List *parents = parents_of(lfirst_oid(member));

		foreach (parent, parents)
		{
			Link link = {lfirst_oid(parent), lfirst_oid(member)};
			Int64List losing = guards_losing(link, dropped);

			if (losing.count > 0)
				lock_for_drop(link);
			for (int i = 0; i < losing.count; i++)
				if (!int64s_contain(guard_ids, losing.items[i]))
					int64s_append(&guard_ids, losing.items[i]);
		}
	}

	/* Together, since what one takes decides whether another is retention. */
	for (int i = 0; i < guard_ids.count; i++)
	{
		const Writes *writes = writes_begin(guard_ids.items[i], ON_MEMBERS_CHANGE);
		List *members = NIL;

		foreach (member, dropped)
			if (writes != NULL && guard_covers(writes->guard, lfirst_oid(member)))
				members = lappend_oid(members, lfirst_oid(member));
		note_leaving(guard_ids.items[i], members);
	}
}

/* Afterwards would be too late: DROP INDEX CONCURRENTLY commits as it goes. */
static void
before_index_drop(const DropStmt *statement)
{
	List *dropped = dropped_relations(statement);
	ListCell *cell;

	foreach (cell, dropped)
		private_run("SELECT reorg_guard.refuse_if_group_index($1)",
					SQL_ARGS(oid_arg(lfirst_oid(cell))), NULL, NULL);
}

/* It changes a generated column in every row of every member, and fires no trigger. */
static void
before_new_expression(Oid relid)
{
	private_run("SELECT reorg_guard.refuse_if_source(g, 'set an expression in'),"
				" reorg_guard.refuse_if_aggregate(g, 'set an expression in'),"
				" reorg_guard.note_all_changed(g) FROM reorg_guard.guard g WHERE id IN ("
				"SELECT o.id FROM reorg_guard.members($1) m, reorg_guard.guards_over(m) o)",
				SQL_ARGS(oid_arg(relid)), NULL, NULL);
}

static void
report_leaving(Link link)
{
	Int64List guard_ids = guards_losing(link, NIL);

	for (int i = 0; i < guard_ids.count; i++)
		note_leaving(guard_ids.items[i], list_make1_oid(link.member));
	report_writes(NO_GUARD, ON_MEMBERS_CHANGE, trigger_depth());
	sources_apply_leaving();
}

/* It is not read, unless it may bring back what this transaction has removed. */
static void
report_joining(Link link)
{
	Int64List guard_ids =
		private_int64s("SELECT id, reorg_guard.take_member(g, $2, is_new => false)"
					   " FROM reorg_guard.guards_over($1) g",
					   SQL_ARGS(oid_arg(link.parent), oid_arg(link.member)));

	for (int i = 0; i < guard_ids.count; i++)
		if (removed_from(guard_ids.items[i]) != NULL &&
			removed_from(guard_ids.items[i])->left_holes)
			read_tree(guard_ids.items[i], link.member, ROWS_ATTACHED);
	report_writes(NO_GUARD, ON_MEMBERS_CHANGE, trigger_depth());
	for (int i = 0; i < guard_ids.count; i++)
		source_take_joining(guard_ids.items[i],
							find_all_inheritors(link.member, NoLock, NULL));
}

/* False if the command is about no link, or its tables do not exist. */
static bool
find_link(const AlterTableStmt *statement, const AlterTableCmd *command, Link *link)
{
	const RangeVar *parent = statement->relation;
	const RangeVar *member = statement->relation;

	if (command->subtype == AT_AddInherit || command->subtype == AT_DropInherit)
		parent = castNode(RangeVar, command->def);
	else if (command->subtype == AT_AttachPartition ||
			 command->subtype == AT_DetachPartition ||
			 command->subtype == AT_DetachPartitionFinalize)
		member = castNode(PartitionCmd, command->def)->name;
	else
		return false;
	*link = (Link){RangeVarGetRelid(parent, NoLock, true),
				   RangeVarGetRelid(member, NoLock, true)};
	return OidIsValid(link->parent) && OidIsValid(link->member);
}

SQL_FUNCTION(reorg_guard_before_members_change);

Datum
reorg_guard_before_members_change(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);
	ListCell *cell;
	Link link;

	if (IsA(statement, DropStmt) && ((DropStmt *) statement)->removeType == OBJECT_INDEX)
		before_index_drop((DropStmt *) statement);
	else if (IsA(statement, DropStmt))
		before_drop((DropStmt *) statement);
	if (!IsA(statement, AlterTableStmt))
		PG_RETURN_VOID();

	foreach (cell, ((AlterTableStmt *) statement)->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (sets_expression(command))
			before_new_expression(
				RangeVarGetRelid(((AlterTableStmt *) statement)->relation, NoLock, true));

		/* Readers lose the rows when its first transaction commits, long before it ends. */
		if (command->subtype == AT_DetachPartition &&
			castNode(PartitionCmd, command->def)->concurrent &&
			find_link((AlterTableStmt *) statement, command, &link) &&
			owns_relation(link.parent, GetUserId()) &&
			list_member_oid(parents_of(link.member), link.parent))
		{
			private_run("SELECT reorg_guard.refuse_if_source(g, 'detach concurrently "
						"from') FROM reorg_guard.guards_over($1) g",
						SQL_ARGS(oid_arg(link.parent)), NULL, NULL);
			report_leaving(link);
		}
	}
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_after_members_change);

Datum
reorg_guard_after_members_change(PG_FUNCTION_ARGS)
{
	Node *statement = triggering_statement(fcinfo);
	ListCell *cell;
	Link link;

	if (!IsA(statement, AlterTableStmt))
	{
		report_writes(NO_GUARD, ON_MEMBERS_CHANGE, trigger_depth());
		sources_apply_leaving();
		PG_RETURN_VOID();
	}
	foreach (cell, ((AlterTableStmt *) statement)->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (!find_link((AlterTableStmt *) statement, command, &link) ||
			get_rel_relkind(link.parent) == RELKIND_PARTITIONED_INDEX)
			continue;
		if (command->subtype == AT_AttachPartition || command->subtype == AT_AddInherit)
		{
			report_joining(link);
			continue;
		}
		report_leaving(link);
		private_run("SELECT reorg_guard.let_member_go($1, $2)",
					SQL_ARGS(oid_arg(link.parent), oid_arg(link.member)), NULL, NULL);
	}
	PG_RETURN_VOID();
}
