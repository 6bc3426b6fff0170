/*
 * record.c
 *	  Change a chain's lineage: take a header, ask fork choice, and do as it says.
 */
#include "postgres.h"

#include "base/identity.h"
#include "lineage/carry_out.h"
#include "lineage/record.h"
#include "lineage/walk.h"

static void
check_same_block(const Header *recorded, const Header *header)
{
	if (recorded->height != header->height)
		ereport(
			ERROR,
			(errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
			 errmsg("block %s is recorded at height %lld, not %lld", header->hash.text,
					(long long) recorded->height, (long long) header->height),
			 errhint(
				 "A hash has one height. Check that the header belongs to this chain.")));
	if (recorded->parent.key != NULL && header->parent.key != NULL &&
		!keys_equal(recorded->parent.key, header->parent.key))
		ereport(
			ERROR,
			(errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
			 errmsg("block %s is recorded with parent %s, not %s", header->hash.text,
					recorded->parent.text, header->parent.text),
			 errhint(
				 "A hash has one parent. Check that the header belongs to this chain.")));
}

/* Whichever of these headers still wait are linked now, and have not won. */
static void
set_aside(Chain *chain, const TidList *tids)
{
	StoreWriter *writer = writer_open(HEADER_TABLE);

	for (int i = 0; i < tids->count; i++)
	{
		Header *header = header_by_tid(chain, &tids->items[i]);

		if (header == NULL)
			continue;
		if (header->status == STATUS_WAITING)
			header_set_aside(writer, header);
		header_free(header);
	}
	writer_close(writer);
}

static Decision *
plain_outcome(Outcome outcome, Header *header)
{
	Decision *decision = palloc0(sizeof(Decision));

	decision->outcome = outcome;
	decision->head = decision->root = header;
	decision->reorg_id = NO_REORG;
	return decision;
}

/* A canonical checkpoint has learnt its parent, which may refute what is below it. */
static Decision *
link_checkpoint(Chain *chain, Header *checkpoint, Header *parent)
{
	Decision *decision;

	if (parent == NULL)
	{
		if (canonical_at(chain, checkpoint->height - 1) == NULL)
			return plain_outcome(OUTCOME_DUPLICATE, checkpoint);
		set_waiting(chain, true);
		chain_note_break(chain, checkpoint->height - 1);
		return plain_outcome(OUTCOME_WAITING, checkpoint);
	}

	decision = carry_out(chain, choose_fork(chain, parent, checkpoint, INTENT_INSIST),
						 INTENT_INSIST, NULL);
	if (decision->outcome == OUTCOME_BACKFILLED)
		decision->outcome = OUTCOME_DUPLICATE;
	return decision;
}

/* Is this the parent that the oldest recorded header names? */
static bool
is_parent_of_oldest(const Chain *chain, const Header *header)
{
	Header *oldest = canonical_at_or_above(chain, 0);

	return oldest != NULL && oldest->height > header->height &&
		   keys_equal(oldest->parent.key, header->hash.key);
}

static bool
is_waited_for(const Chain *chain, const Header *header)
{
	List *children = rival_children(chain, header);
	ListCell *cell;

	foreach (cell, children)
		if (((Header *) lfirst(cell))->status == STATUS_WAITING)
			return true;
	return false;
}

/* Record a header that others may have been waiting for. */
static Decision *
record_link(Chain *chain, Header *header)
{
	TidList walked = {0};
	Header *head = NULL;
	Decision *decision = NULL;

	/* In the middle of a walk back, do not look at the rest of it. */
	if (has_rival_child(chain, header))
	{
		header->late = header->late && !is_waited_for(chain, header);
		decision = choose_fork(chain, header, NULL, INTENT_OFFER);
		if (decision->outcome != OUTCOME_WAITING)
			head = choose_walk_head(chain, header, &walked);
	}
	if (head == NULL)
		return carry_out(
			chain, decision ? decision : choose_fork(chain, header, NULL, INTENT_OFFER),
			INTENT_OFFER, header);

	if (is_parent_of_oldest(chain, header))
		carry_out(chain, decision, INTENT_OFFER, header);
	else if (header->status == STATUS_UNRECORDED)
		header_insert(chain, header, STATUS_SIDE);

	decision = carry_out(chain, choose_fork(chain, head, NULL, INTENT_OFFER), INTENT_OFFER,
						 header);
	set_aside(chain, &walked);

	/* This may have been a backfill's walk, and not the one that holds up the head. */
	if (decision->outcome == OUTCOME_HALTED || newest_waiting(chain) == NULL)
		set_waiting(chain, false);
	return decision;
}

static void
check_waiting_limit(const Chain *chain, const Header *header)
{
	if (header->waiting_count > MAX_WAITING_HEADERS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("chain \"%s\" already has %d waiting headers", chain->name,
							   MAX_WAITING_HEADERS),
						errhint("Record the header that reorg_status asks for, or take the "
								"branch as it is with reorg_accept().")));
}

Decision *
record_header(Chain *chain, Header *header)
{
	Header *recorded = header_by_key(chain, header->hash.key);
	Header *parent;
	Decision *decision;

	if (keys_equal(header->hash.key, header->parent.key))
		check_parent_height(header, header);
	if (recorded != NULL)
		check_same_block(recorded, header);

	if (recorded != NULL && recorded->status == STATUS_CANONICAL &&
		(recorded->parent.key != NULL || header->parent.key == NULL))
		return plain_outcome(OUTCOME_DUPLICATE, recorded);

	prevent_reentry();
	if (recorded == NULL)
	{
		decision = record_link(chain, header);
		check_waiting_limit(chain, header);
		return decision;
	}

	if (recorded->parent.key == NULL && header->parent.key != NULL)
	{
		parent = header_by_key(chain, header->parent.key);
		if (parent != NULL)
			check_parent_height(header, parent);
		header_fill_parent(recorded, header->parent);
		if (recorded->status == STATUS_CANONICAL)
			return link_checkpoint(chain, recorded, parent);
	}
	recorded->late = header->late;
	return carry_out(chain, choose_fork(chain, recorded, NULL, INTENT_OFFER), INTENT_OFFER,
					 recorded);
}

/* Record ascending headers, each linked to the last, and the first to any tip. */
void
record_run(Chain *chain, List *headers)
{
	int64 tip = tip_height(chain);
	ListCell *cell;

	/* With nothing recorded above the tip, there is no choice to make. */
	if (!has_rivals(chain, tip + 1, MAX_HEIGHT) && !chain->waiting)
		headers_append(chain, tip, headers);
	else
		foreach (cell, headers)
			record_header(chain, lfirst(cell));
}

/* Make a recorded header the head. */
Decision *
record_head(Chain *chain, Header *head, Intent intent)
{
	prevent_reentry();
	return carry_out(chain, choose_fork(chain, head, NULL, intent), intent, NULL);
}
