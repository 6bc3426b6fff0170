/*
 * triggers.c
 *	  The triggers that a guard needs, and those that its table has.
 *
 * Each is named reorg_guard_<purpose>_<guard id>, and schema/guard/triggers.sql has its
 * definition. All must fire always, since bulk loaders set session_replication_role. This
 * file reads the catalogs, and so waits for no table's lock.
 *
 * TimescaleDB makes and drops chunks with no event trigger. It copies a hypertable's row
 * triggers to each, but not that they fire always. So we ask no more of a chunk than that,
 * and do not claim to see every write.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "parser/parse_func.h"
#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/memo.h"
#include "base/query.h"
#include "base/result.h"
#include "catalog/guard_relation.h"
#include "catalog/triggers.h"

#define ABSENT '\0'

typedef enum Placement
{
	ON_TABLE,	   /* the guarded table alone */
	ON_MEMBERS,	   /* it and each of its members */
	ON_ROWS,	   /* wherever a row can be; partitions inherit it */
	ON_LOCAL_ROWS, /* the same, but on no foreign table, whose writes it would slow */
	ON_LOCAL_FILES /* each member that has rows here */
} Placement;

typedef struct Purpose
{
	const char *name;
	const char *kinds; /* of the guards that need it */
	Placement placement;
	bool needs_flag;
} Purpose;

static const Purpose purposes[] = {
	{"track", "h", ON_ROWS},		 {"flag", "h", ON_ROWS, true},
	{"capture", "s", ON_ROWS},		 {"flush", "s", ON_TABLE},
	{"truncate", "s", ON_MEMBERS},	 {"insert", "rh", ON_LOCAL_ROWS},
	{"update", "rh", ON_LOCAL_ROWS}, {"delete", "rh", ON_LOCAL_ROWS},
	{"empty", "rh", ON_LOCAL_FILES}, {"emptied", "rh", ON_LOCAL_FILES},
};

typedef struct Needed
{
	Oid member;
	const Purpose *purpose;
	char *name;
	bool inherited;
	char enabled; /* as in pg_trigger, or ABSENT */
	bool has_failed;
} Needed;

bool
is_hypertable(Oid relid)
{
	return OidIsValid(get_extension_oid("timescaledb", true)) &&
		   private_read_int64("SELECT reorg_guard.is_hypertable($1)::int::bigint",
							  SQL_ARGS(oid_arg(relid))) > 0;
}

/* Their rows in pg_trigger. */
static List *
triggers_of(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		triggers = lappend(triggers, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

static char
enabled_among(List *triggers, const char *name)
{
	ListCell *cell;

	foreach (cell, triggers)
		if (strcmp(NameStr(((Form_pg_trigger) lfirst(cell))->tgname), name) == 0)
			return ((Form_pg_trigger) lfirst(cell))->tgenabled;
	return ABSENT;
}

/* A foreign partition would inherit a trigger, so its local siblings get their own. */
static Placement
placement_on(const Guard *guard, const Purpose *purpose)
{
	if (purpose->placement != ON_LOCAL_ROWS)
		return purpose->placement;
	return has_foreign_members(guard->relid) ? ON_LOCAL_FILES : ON_ROWS;
}

static bool
belongs_on(const Guard *guard, const Purpose *purpose, Oid member, bool is_chunk)
{
	Placement placement = placement_on(guard, purpose);

	if (strchr(purpose->kinds, guard->kind) == NULL ||
		(purpose->needs_flag && guard->canonical_column == NULL))
		return false;
	if (placement == ON_TABLE ||
		(is_chunk && purpose->placement != ON_ROWS && purpose->placement != ON_LOCAL_ROWS))
		return member == guard->relid;
	return placement != ON_LOCAL_FILES || get_rel_relkind(member) == RELKIND_RELATION;
}

/* A trigger on a distributed table would fire on its shards, which have no guard. */
static List *
needed_triggers(const Guard *guard)
{
	bool has_chunks = is_hypertable(guard->relid);
	List *members = NIL;
	List *needed = NIL;
	ListCell *cell;

	if (guard->active && !guard_is_aggregate(guard) &&
		get_rel_relkind(guard->relid) != '\0' && !is_distributed(guard->relid))
		members = find_all_inheritors(guard->relid, NoLock, NULL);
	foreach (cell, members)
	{
		Oid member = lfirst_oid(cell);
		bool is_chunk = has_chunks && member != guard->relid;
		List *triggers = triggers_of(member);

		for (const Purpose *purpose = purposes; purpose < purposes + lengthof(purposes);
			 purpose++)
		{
			Needed *trigger;

			if (!belongs_on(guard, purpose, member, is_chunk))
				continue;
			trigger = palloc(sizeof(Needed));
			*trigger =
				(Needed){member, purpose,
						 psprintf("reorg_guard_%s_" INT64_FORMAT, purpose->name, guard->id),
						 placement_on(guard, purpose) == ON_ROWS &&
							 member != guard->relid && get_rel_relispartition(member)};
			trigger->enabled = enabled_among(triggers, trigger->name);
			trigger->has_failed =
				trigger->enabled != TRIGGER_FIRES_ALWAYS &&
				!(is_chunk && trigger->enabled == TRIGGER_FIRES_ON_ORIGIN);
			needed = lappend(needed, trigger);
		}
	}
	return needed;
}

/* The states in pg_trigger, or ABSENT, of those that have failed. */
static void *
find_failures(const void *guard)
{
	List *needed = needed_triggers(guard);
	List *failures = NIL;
	ListCell *cell;

	foreach (cell, needed)
		if (((Needed *) lfirst(cell))->has_failed)
			failures = list_append_unique_int(failures, ((Needed *) lfirst(cell))->enabled);
	return failures;
}

static List *
failures_of(const Guard *guard)
{
	return guard->active ? memo_ask(find_failures, guard->id, guard) : NIL;
}

bool
guard_sees_writes(const Guard *guard)
{
	return failures_of(guard) == NIL && !may_be_remote(guard->relid) &&
		   !is_hypertable(guard->relid);
}

/* False after DISABLE TRIGGER, when a state table's undo log may lack changes. */
bool
guard_captures_changes(const Guard *guard)
{
	List *needed = failures_of(guard) != NIL ? needed_triggers(guard) : NIL;
	ListCell *cell;

	foreach (cell, needed)
	{
		const Needed *trigger = lfirst(cell);

		if (trigger->purpose->placement == ON_ROWS &&
			(trigger->enabled == ABSENT || trigger->enabled == TRIGGER_DISABLED))
			return false;
	}
	return true;
}

/* What a table or its members have, other than the triggers that only watch. */
typedef enum Firing
{
	FIRES_SOMETHING,
	FIRES_ON_DELETE,
	FIRES_USERS_CODE_ON_DELETE
} Firing;

static void *
find_firings(const void *relid)
{
	List *members = find_all_inheritors(*(const Oid *) relid, NoLock, NULL);
	Oid watch = LookupFuncName(list_make2(makeString(PRIVATE_SCHEMA), makeString("watch")),
							   0, NULL, true);
	Oid pass_on = LookupFuncName(
		list_make2(makeString(PRIVATE_SCHEMA), makeString("pass_on")), 0, NULL, true);
	List *firings = NIL;
	ListCell *member;
	ListCell *cell;

	foreach (member, members)
	{
		List *triggers = triggers_of(lfirst_oid(member));

		foreach (cell, triggers)
		{
			Form_pg_trigger trigger = lfirst(cell);

			if (trigger->tgfoid == watch)
				continue;
			if (trigger->tgfoid != pass_on)
				firings = list_append_unique_int(firings, FIRES_SOMETHING);
			if (!TRIGGER_FOR_DELETE(trigger->tgtype))
				continue;
			firings = list_append_unique_int(firings, FIRES_ON_DELETE);
			if (!OidIsValid(trigger->tgconstrrelid) && trigger->tgfoid != pass_on)
				firings = list_append_unique_int(firings, FIRES_USERS_CODE_ON_DELETE);
		}
	}
	return firings;
}

static bool
table_fires(Oid relid, Firing firing)
{
	return list_member_int(memo_ask(find_firings, relid, &relid), firing);
}

/* Those of foreign keys count. */
bool
may_have_triggers(Oid relid)
{
	return table_fires(relid, FIRES_SOMETHING);
}

static bool
may_have_rules(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool found;

	if (!HeapTupleIsValid(tuple))
		return false;
	found = ((Form_pg_class) GETSTRUCT(tuple))->relhasrules;
	ReleaseSysCache(tuple);
	return found;
}

/* A shard may have triggers that we cannot see. */
static bool
delete_may_fire(const Guard *guard, Firing firing)
{
	return may_be_remote(guard->relid) || may_have_rules(guard->relid) ||
		   table_fires(guard->relid, firing);
}

/* Can a user's code, here or on a shard, keep a row that we delete? */
bool
guard_can_resist_delete(const Guard *guard)
{
	return delete_may_fire(guard, FIRES_USERS_CODE_ON_DELETE);
}

/* Is a DELETE done in this server, and is that all that it does? */
bool
guard_deletes_plainly(const Guard *guard)
{
	return !delete_may_fire(guard, FIRES_ON_DELETE);
}

/* By the subscription that this process applies. Its publisher has done our work. */
bool
lineage_is_replicated_too(void)
{
	XLogRecPtr unused;

	return IsLogicalWorker() &&
		   GetSubscriptionRelState(MySubscription->oid, store_oid(HEADER_TABLE), &unused) !=
			   SUBREL_STATE_UNKNOWN;
}

/* The columns of reorg_guard.needed_triggers(). */
enum
{
	COL_MEMBER,
	COL_NAME,
	COL_PURPOSE,
	COL_INHERITED,
	COL_ENABLED
};

SQL_FUNCTION(reorg_guard_needed_triggers);

/* reorg_guard.needed_triggers(guard_id, only_failed) */
Datum
reorg_guard_needed_triggers(PG_FUNCTION_ARGS)
{
	Guard *guard = guard_read(PG_GETARG_INT64(0), GetActiveSnapshot());
	bool only_failed = PG_GETARG_BOOL(1);
	ReturnSetInfo *result = result_begin(fcinfo);
	List *needed = only_failed && failures_of(guard) == NIL ? NIL : needed_triggers(guard);
	ListCell *cell;

	foreach (cell, needed)
	{
		const Needed *trigger = lfirst(cell);
		StoreRow row = {0};

		if (only_failed && !trigger->has_failed)
			continue;
		row_set(&row, COL_MEMBER, ObjectIdGetDatum(trigger->member));
		row_set_string(&row, COL_NAME, trigger->name);
		row_set_string(&row, COL_PURPOSE, trigger->purpose->name);
		row_set(&row, COL_INHERITED, BoolGetDatum(trigger->inherited));
		if (trigger->enabled != ABSENT)
			row_set(&row, COL_ENABLED, CharGetDatum(trigger->enabled));
		result_add(result, &row);
	}
	return (Datum) 0;
}

SQL_FUNCTION(reorg_guard_sees_writes);

/* reorg_guard.sees_writes(guard_id) */
Datum
reorg_guard_sees_writes(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(guard_sees_writes(guard_read(PG_GETARG_INT64(0), GetActiveSnapshot())));
}

SQL_FUNCTION(reorg_guard_create_trigger);

/*
 * reorg_guard.create_trigger(tbl, statement). In SQL it would take an ALTER TABLE to make
 * it fire always, and that would set off the event triggers once for each partition.
 */
Datum
reorg_guard_create_trigger(PG_FUNCTION_ARGS)
{
	char *sql = text_to_cstring(PG_GETARG_TEXT_PP(1));
	RawStmt *parsed = linitial_node(RawStmt, pg_parse_query(sql));

	(void) CreateTriggerFiringOn(castNode(CreateTrigStmt, parsed->stmt), sql,
								 PG_GETARG_OID(0), InvalidOid, InvalidOid, InvalidOid,
								 InvalidOid, InvalidOid, NULL, false, false,
								 TRIGGER_FIRES_ALWAYS);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

SQL_FUNCTION(reorg_guard_drop_trigger);

/* reorg_guard.drop_trigger(trigger), which the event triggers do not take for damage. */
Datum
reorg_guard_drop_trigger(PG_FUNCTION_ARGS)
{
	ObjectAddress trigger = {TriggerRelationId, PG_GETARG_OID(0), 0};

	performDeletion(&trigger, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	PG_RETURN_VOID();
}
