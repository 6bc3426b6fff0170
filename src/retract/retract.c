/*
 * retract.c
 *	  Move rows from one guarded table to the archive.
 *
 * Each DELETE returns its rows to the archiver, so what is archived is exactly
 * what was deleted. Its conditions are constants: a height range, and where
 * other rows must stay, the hashes as a survey found them spelled. That uses an
 * index on the height, and reaches a shard as one statement.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/as_owner.h"
#include "base/attempt.h"
#include "base/hash_key.h"
#include "catalog/guard_relation.h"
#include "retract/delete.h"
#include "retract/order.h"
#include "retract/retract.h"

#define BLOCKS_PER_DELETE 20000

typedef struct BlocksAtHeight
{
	int64 height;
	DoomedBlock *blocks;
} BlocksAtHeight;

typedef struct Search
{
	Chooser choose;
	const void *arg;
	HTAB *by_height;
	int64 last_reorg_id;
	Doomed doomed;
} Search;

bool
has_no_hash(const RowGroup *group, const void *arg)
{
	return group->verdict->key == NULL;
}

static bool
may_never_win(const RowGroup *group, const void *tip)
{
	return group->verdict->disproved || group->height > *(const int64 *) tip;
}

/* The tables that refer to this one and have no loader, perhaps itself last. */
static List *
unowned_children(const Guard *guard, bool with_itself)
{
	List *guards = guards_in_delete_order(guard->chain);
	List *children = NIL;
	ListCell *cell;
	ListCell *parent;

	foreach (cell, guards)
	{
		Guard *child = lfirst(cell);
		bool refers = false;

		if (child->id == guard->id && with_itself)
		{
			find_parents(child, guards);
			refers = child->refers_to_itself;
		}
		foreach (parent, child->parents)
			refers |= ((Guard *) lfirst(parent))->id == guard->id;
		if (refers && child->loader_id == NO_LOADER)
			children = lappend(children, child);
		if (child->id == guard->id)
			break;
	}
	return children;
}

/*
 * Rows of blocks that have not won are left alone for a while. But one that refers to
 * an orphan is of its branch, and would hold up the retraction.
 *
 * NOLINTBEGIN(misc-no-recursion): bounded by the guards up to this one
 */
static void
retract_strays(const Deletion *failed, List *children, Heights heights)
{
	Heights reach = height_range(heights.from, Min(heights.to + SWEEP_DEPTH, MAX_HEIGHT));
	int64 tip = tip_height(failed->guard->chain);
	ListCell *cell;

	foreach (cell, children)
	{
		Guard *child = lfirst(cell);
		Doomed strays = find_doomed(child, reach, may_never_win, &tip);

		/* In the table itself, the orphans go in the same statement. */
		Occasion occasion =
			child->id == failed->guard->id ? *failed->occasion : (Occasion){0};

		occasion.with_strays = child->id == failed->guard->id;
		retract_doomed(child, strays, &occasion);
		note_swept(child, strays);
	}
}

static int64
delete_where(const Guard *guard, const GuardSql *sql, const char *condition,
			 Heights heights, const SqlArg *args, const Occasion *occasion)
{
	Deletion deletion = {guard, occasion, sql->table, condition, args};
	List *children = may_have_triggers(guard->relid)
						 ? unowned_children(guard, !occasion->with_strays)
						 : NIL;

	if (children != NIL)
	{
		ErrorData *error = attempt(deletion_run, &deletion);

		if (error == NULL)
			return deletion.highest;
		if (error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION)
			ReThrowError(error);
		retract_strays(&deletion, children, heights);
	}
	deletion_run(&deletion);
	return deletion.highest;
}

/* Retract every row in a range. Returns the highest height that had one. */
int64
retract_heights(const Guard *guard, int64 from, int64 to, const Occasion *occasion)
{
	GuardSql sql = guard_sql(guard);

	return delete_where(guard, &sql, height_condition(&sql, height_range(from, to)),
						height_range(from, to), SQL_ARGS(int64_arg(from), int64_arg(to)),
						occasion);
}

/* In one allocation, since a deep reorg has half a million of them. */
static DoomedBlock *
doomed_block(const RowGroup *group, DoomedBlock *same_height)
{
	DoomedBlock *block = palloc(sizeof(DoomedBlock) + group->spelling.length);

	*block = (DoomedBlock){group->height, group->spelling, group->verdict->misplaced,
						   same_height};
	if (group->spelling.data != NULL)
		block->spelling.data =
			memcpy(block->bytes, group->spelling.data, group->spelling.length);
	return block;
}

static void
consider(const RowGroup *group, void *arg)
{
	Search *search = arg;
	BlocksAtHeight *entry;
	DoomedBlock *block;
	int64 reorg_id;
	bool found;

	if (group->height == UNUSABLE_HEIGHT || !search->choose(group, search->arg))
	{
		search->doomed.spared_any = true;
		return;
	}

	entry = hash_search(search->by_height, &group->height, HASH_ENTER, &found);
	if (!found)
		entry->blocks = NULL;
	for (block = entry->blocks; block != NULL; block = block->same_height)
		if (spellings_equal(block->spelling, group->spelling))
			return;
	entry->blocks = block = doomed_block(group, entry->blocks);
	reorg_id =
		verdict_is_superseded(group->verdict) ? group->verdict->rival->reorg_id : NO_REORG;
	search->doomed.has_hashless |= group->verdict->key == NULL;
	search->doomed.has_strays |= reorg_id == NO_REORG;
	search->doomed.mixed |=
		search->doomed.blocks != NIL && reorg_id != search->last_reorg_id;
	search->doomed.blocks = lappend(search->doomed.blocks, block);
	search->last_reorg_id = reorg_id;
}

static int
compare_heights(const ListCell *a, const ListCell *b)
{
	int64 left = ((DoomedBlock *) lfirst(a))->height;
	int64 right = ((DoomedBlock *) lfirst(b))->height;

	return (left > right) - (left < right);
}

static Int64List
distinct_heights(List *ascending_blocks)
{
	Int64List heights = {0};
	ListCell *cell;

	foreach (cell, ascending_blocks)
	{
		int64 height = ((DoomedBlock *) lfirst(cell))->height;

		if (heights.count == 0 || heights.items[heights.count - 1] != height)
			int64s_append(&heights, height);
	}
	return heights;
}

/* The blocks at these heights whose rows "choose" picks. */
Doomed
find_doomed(const Guard *guard, Heights heights, Chooser choose, const void *arg)
{
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(BlocksAtHeight),
					   .hcxt = CurrentMemoryContext};
	Search search = {.choose = choose, .arg = arg};

	search.by_height = hash_create("reorg_guard doomed blocks", 16, &control,
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	survey(guard, heights, consider, &search);
	hash_destroy(search.by_height);

	list_sort(search.doomed.blocks, compare_heights);
	search.doomed.heights = distinct_heights(search.doomed.blocks);
	return search.doomed;
}

static void
delete_blocks(const Guard *guard, List *blocks, const Occasion *occasion)
{
	GuardSql sql = guard_sql(guard);
	Oid type = sql.hash_type == VARCHAROID ? TEXTOID : sql.hash_type;
	ArrayBuildState *hashes = initArrayResult(type, CurrentMemoryContext, false);
	Heights heights = height_list(distinct_heights(blocks));
	Int64List hashless = {0};
	StringInfoData condition;
	ListCell *cell;

	foreach (cell, blocks)
	{
		DoomedBlock *block = lfirst(cell);
		Spelling hash = block->spelling;

		if (hash.data == NULL)
			int64s_append(&hashless, block->height);
		else
			accumArrayResult(
				hashes, PointerGetDatum(cstring_to_text_with_len(hash.data, hash.length)),
				false, type, NULL);
	}

	initStringInfo(&condition);
	appendStringInfo(&condition, "%s AND (%s OPERATOR(pg_catalog.=) ANY ($4)",
					 height_condition(&sql, heights), sql.hash);
	if (hashless.count > 0)
		appendStringInfo(&condition,
						 " OR %s IS NULL AND %s OPERATOR(pg_catalog.=) ANY ($5)", sql.hash,
						 sql.height);
	appendStringInfoChar(&condition, ')');

	delete_where(guard, &sql, condition.data, heights,
				 SQL_ARGS(int64_arg(heights.from), int64_arg(heights.to),
						  int64s_arg(heights.only),
						  (SqlArg){get_array_type(type),
								   makeArrayResult(hashes, CurrentMemoryContext), false},
						  int64s_arg(hashless)),
				 occasion);
}

/* Highest first, since a row can only refer to an earlier one. */
void
retract_doomed(const Guard *guard, Doomed doomed, const Occasion *occasion)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard delete", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int end = list_length(doomed.blocks); end > 0; end -= BLOCKS_PER_DELETE)
	{
		List *together = NIL;

		for (int i = Max(0, end - BLOCKS_PER_DELETE); i < end; i++)
		{
			DoomedBlock *block = list_nth(doomed.blocks, i);

			/* In a list, its hash would also match the right rows at their own height. */
			if (block->misplaced)
				delete_blocks(guard, list_make1(block), occasion);
			else
				together = lappend(together, block);
		}
		if (together != NIL)
			delete_blocks(guard, together, occasion);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
/* NOLINTEND(misc-no-recursion) */

/* List what a table with no loader may lack, now that these blocks are gone. */
void
note_swept(const Guard *guard, Doomed doomed)
{
	private_run(
		"SELECT reorg_guard.note_swept($1, $2, $3)",
		SQL_ARGS(int64_arg(guard->id), int64s_arg(doomed.heights), bool_arg(doomed.mixed)),
		NULL, NULL);
}

/*
 * With retraction off, rows stay and the view must go on telling them apart. So
 * add stand-ins for the blocks that only the table knows of: as removed by this reorg after
 * their release, or without one as never having won.
 */
void
remember_doomed(const Guard *guard, Doomed doomed, const Reorg *reorg)
{
	ListCell *cell;

	foreach (cell, doomed.blocks)
	{
		DoomedBlock *block = lfirst(cell);
		bytea *key = spelling_key(block->spelling);
		Header *header;

		if (key == NULL || block->spelling.length > MAX_HASH_BYTES ||
			header_by_key(guard->chain, key) != NULL)
			continue;
		header =
			header_make(block->height, (BlockHash){key, spelling_text(block->spelling)},
						(BlockHash){NULL, NULL});
		header->stand_in = true;
		if (reorg != NULL)
		{
			header->released = block->height <= reorg->released_before;
			header->reorg_id = reorg->id;
			header->peak_tip = reorg->old_height;
		}
		header_insert(guard->chain, header, reorg ? STATUS_SUPERSEDED : STATUS_SIDE);
	}
}
