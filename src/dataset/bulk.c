/*
 * bulk.c
 *	  Insert rows as COPY does, into a table that is as we made it.
 *
 * An INSERT takes twice the time. But whatever would need the planner or a row trigger is
 * left to one: partitions, shards, rules, defaults, and columns of another type.
 * Constraints, indexes and our own trigger work as in commands/copyfrom.c.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "catalog/triggers.h"
#include "dataset/bulk.h"

typedef struct Bulk
{
	const EventTable *table;
	int *places; /* of each of its attributes among our columns, or NO_COLUMN */
	EState *estate;
	ResultRelInfo *target;
} Bulk;

/* NULL unless each is one of ours as we made it, or can only be NULL. */
static int *
places_of_attributes(const EventTable *table, TupleDesc desc)
{
	int *places = palloc(desc->natts * sizeof(int));

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		int place = attribute->attisdropped
						? NO_COLUMN
						: column_place(table->written, NameStr(attribute->attname));

		places[i] = place;
		if (attribute->attisdropped)
			continue;
		if (attribute->attgenerated || attribute->attidentity ||
			(place == NO_COLUMN
				 ? attribute->atthasdef ||
					   get_typtype(attribute->atttypid) == TYPTYPE_DOMAIN
				 : attribute->atttypid != list_nth_oid(table->columns.types, place) ||
					   attribute->atttypmod != -1))
			return NULL;
	}
	return places;
}

static bool
is_plain(Relation relation, int64 guard_id)
{
	Form_pg_class class = relation->rd_rel;

	return class->relkind == RELKIND_RELATION && !class->relhassubclass &&
		   !class->relispartition && !class->relhasrules &&
		   !may_have_triggers(class->oid) &&
		   guard_sees_writes(guard_read(guard_id, LATEST)) &&
		   pg_class_aclcheck(class->oid, GetUserId(), ACL_INSERT) == ACLCHECK_OK;
}

/* Returns how many rows fitted. */
static int
fill_slots(const Bulk *self, const Row *rows, int count, TupleTableSlot **slots)
{
	Relation relation = self->target->ri_RelationDesc;
	int width = list_length(self->table->columns.names);
	Datum *values = palloc(width * sizeof(Datum));
	bool *isnull = palloc(width * sizeof(bool));
	int filled = 0;

	/*
	 * Each slot would pin the table's own descriptor, in time that grows with their number.
	 */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(relation));

	do
	{
		TupleTableSlot *slot = slots[filled] = ExecAllocTableSlot(
			&self->estate->es_tupleTable, desc, table_slot_callbacks(relation));

		row_fill(&rows[filled], filled > 0 ? &rows[filled - 1] : NULL,
				 self->table->binary_hashes, values, isnull);
		for (int i = 0; i < desc->natts; i++)
		{
			slot->tts_isnull[i] = self->places[i] == NO_COLUMN || isnull[self->places[i]];
			slot->tts_values[i] = slot->tts_isnull[i] ? (Datum) 0 : values[self->places[i]];
		}
		ExecStoreVirtualTuple(slot);
		slot->tts_tableOid = self->table->listing.table.relid;
		if (RelationGetDescr(relation)->constr != NULL)
			ExecConstraints(self->target, slot, self->estate);
	} while (++filled < count && statement_has_room());
	return filled;
}

static int
insert_slots(Bulk *self, const Row *rows, int count)
{
	TupleTableSlot **slots = palloc(count * sizeof(TupleTableSlot *));

	count = fill_slots(self, rows, count, slots);
	AfterTriggerBeginQuery();
	table_multi_insert(self->target->ri_RelationDesc, slots, count,
					   self->estate->es_output_cid, 0, NULL);
	for (int i = 0; i < count; i++)
	{
		List *rechecks = self->target->ri_NumIndices > 0
							 ? insert_index_entries(self->target, slots[i], self->estate)
							 : NIL;

		ExecARInsertTriggers(self->estate, self->target, slots[i], rechecks, NULL);
		ResetPerTupleExprContext(self->estate);
	}
	AfterTriggerEndQuery(self->estate);
	return count;
}

/*
 * The rows are of one table, which is locked, and whose owner we are. Returns how many of
 * the first it took: none if the table needs an INSERT.
 */
int
insert_in_bulk(const Row *rows, int count)
{
	Placement table = rows->table->listing.table;
	Relation relation = table_open(table.relid, NoLock);
	Bulk bulk = {rows->table,
				 places_of_attributes(rows->table, RelationGetDescr(relation))};
	int taken = 0;

	if (bulk.places != NULL && is_plain(relation, table.guard_id))
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		bulk.estate = CreateExecutorState();
		bulk.estate->es_output_cid = GetCurrentCommandId(true);
		bulk.target = makeNode(ResultRelInfo);
		InitResultRelInfo(bulk.target, relation, 0, NULL, 0);
		bulk.estate->es_opened_result_relations = list_make1(bulk.target);
		ExecOpenIndices(bulk.target, false);

		taken = insert_slots(&bulk, rows, count);
		ExecResetTupleTable(bulk.estate->es_tupleTable, false);
		ExecCloseResultRelations(bulk.estate);
		FreeExecutorState(bulk.estate);
		PopActiveSnapshot();
		CommandCounterIncrement();
	}
	table_close(relation, NoLock);
	return taken;
}
