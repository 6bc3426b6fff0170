/*
 * cascade.c
 *	  Refuse a change to a state table that cascades to rows that have no undo.
 *
 * An append-only table has no trigger, so what a foreign key deletes or changes
 * in it is neither archived nor brought back by a reorg. The key's own trigger
 * has run before ours, so the rows are looked for as of the statement's command.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_trigger.h"
#include "executor/tuptable.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/as_owner.h"
#include "state/cascade.h"

typedef struct Cascade
{
	Oid constraint;
	Oid child;
	bool on_update;
	Bitmapset *keys; /* the columns that any foreign key can refer to */
	bool looked_up;
	char *probe; /* takes the old row and the new one; NULL if the child has undo */
} Cascade;

static bool
changes_children(Oid function)
{
	return function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_CASCADE_UPD ||
		   function == F_RI_FKEY_SETNULL_DEL || function == F_RI_FKEY_SETNULL_UPD ||
		   function == F_RI_FKEY_SETDEFAULT_DEL || function == F_RI_FKEY_SETDEFAULT_UPD;
}

List *
cascades_from(Relation table)
{
	List *cascades = NIL;

	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *action = &table->trigdesc->triggers[i];
		Cascade cascade = {action->tgconstraint, action->tgconstrrelid,
						   TRIGGER_FOR_UPDATE(action->tgtype)};

		if (!changes_children(action->tgfoid))
			continue;
		cascade.keys = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_KEY);
		cascades =
			lappend(cascades, memcpy(palloc(sizeof(Cascade)), &cascade, sizeof(Cascade)));
	}
	return cascades;
}

static bool
keys_changed(const Cascade *cascade, const TriggerData *trigger)
{
	for (int bit = -1; (bit = bms_next_member(cascade->keys, bit)) >= 0;)
	{
		int number = bit + FirstLowInvalidHeapAttributeNumber;
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(trigger->tg_relation), number - 1);
		bool was_null;
		bool is_null;
		Datum before = slot_getattr(trigger->tg_trigslot, number, &was_null);
		Datum after = slot_getattr(trigger->tg_newslot, number, &is_null);

		if (!was_null &&
			(is_null || !datum_image_eq(before, after, column->attbyval, column->attlen)))
			return true;
	}
	return false;
}

static SqlArg
row_arg(Relation table, HeapTuple row)
{
	return (SqlArg){table->rd_rel->reltype,
					row ? heap_copy_tuple_as_datum(row, RelationGetDescr(table))
						: (Datum) 0,
					row == NULL};
}

static bool
had_children(Cascade *cascade, Relation table, HeapTuple before, HeapTuple after)
{
	bool found;

	if (!cascade->looked_up)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(cascade));

		cascade->probe = private_string("SELECT reorg_guard.lost_children_sql($1)",
										SQL_ARGS(oid_arg(cascade->constraint)));
		cascade->looked_up = true;
		MemoryContextSwitchTo(caller);
	}
	if (cascade->probe == NULL)
		return false;

	/* The statement may have waited for a transaction that added a child. */
	push_snapshot_before_triggers();
	found = string_as_owner(cascade->child, cascade->probe,
							SQL_ARGS(row_arg(table, before), row_arg(table, after)),
							QUERY_READ) != NULL;
	PopActiveSnapshot();
	return found;
}

/* For an AFTER trigger on a row that was deleted or updated. */
void
check_cascades(List *cascades, const TriggerData *trigger)
{
	Relation table = trigger->tg_relation;
	bool updated = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event);
	bool moved = HeapTupleHeaderIndicatesMovedPartitions(trigger->tg_trigtuple->t_data);
	ListCell *cell;

	/* Foreign keys do not act then, as in an undo. */
	if (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA)
		return;
	foreach (cell, cascades)
	{
		Cascade *cascade = lfirst(cell);

		/* A move to another partition is a DELETE to us, and an UPDATE to the key. */
		if (!moved &&
			(cascade->on_update != updated || (updated && !keys_changed(cascade, trigger))))
			continue;
		if (had_children(cascade, table, trigger->tg_trigtuple,
						 updated ? trigger->tg_newtuple : NULL))
			ereport(
				ERROR,
				(errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
				 errmsg("foreign key \"%s\" would change rows of append-only table \"%s\"",
						get_constraint_name(cascade->constraint),
						get_rel_name(cascade->child)),
				 errdetail("A reorg could undo the change to \"%s\", and not those.",
						   RelationGetRelationName(table)),
				 errhint("Keep the row that they refer to, or guard their table with "
						 "reorg_guard_state_table().")));
	}
}
