/*
 * find.c
 *	  Find the rows of one table that an occasion takes.
 */
#include "postgres.h"

#include "retract/find.h"

typedef struct BlocksAtHeight
{
	int64 height;
	FoundBlock *blocks;
} BlocksAtHeight;

struct Search
{
	Selection *selection;
	HTAB *by_height;
	int64 last_reorg_id;
};

/* In one allocation, since a deep reorg has half a million of them. */
static FoundBlock *
found_block(const RowGroup *group, FoundBlock *same_height)
{
	const Verdict *verdict = group->verdict;
	FoundBlock *block = palloc(sizeof(FoundBlock) + group->spelling.length);

	*block = (FoundBlock){group->height,	  group->spelling,
						  verdict->fate,	  verdict->evidence.has_hash,
						  verdict->misplaced, same_height};
	if (group->spelling.data != NULL)
		block->spelling.data =
			memcpy(block->bytes, group->spelling.data, group->spelling.length);
	return block;
}

/* A GroupCallback. */
void
search_consider(const RowGroup *group, void *arg)
{
	Search *search = arg;
	Selection *selection = search->selection;
	const Verdict *verdict = group->verdict;
	int64 reorg_id = verdict->fate.replaced_now || !verdict_is_disproved(verdict)
						 ? NO_REORG
						 : verdict->reorg_id;
	BlocksAtHeight *entry;
	bool found;

	if (verdict->fate.needs_mark && verdict->suspect_id != NO_SUSPECT)
	{
		int64s_append(&selection->marks, verdict->suspect_id);
		int64s_append(&selection->mark_heights, group->height);
	}
	if (group->height == UNUSABLE_HEIGHT || verdict->fate.action == ACTION_LEAVE)
	{
		selection->left_any = true;
		return;
	}

	entry = hash_search(search->by_height, &group->height, HASH_ENTER, &found);
	if (!found)
		entry->blocks = NULL;
	for (FoundBlock *block = entry->blocks; block != NULL; block = block->same_height)
		if (spellings_equal(block->spelling, group->spelling))
			return;
	entry->blocks = found_block(group, entry->blocks);

	if (verdict->evidence.standing == STANDING_DISPROVED)
		selection->highest_loser = Max(selection->highest_loser, group->height);
	selection->mixed |= selection->blocks != NIL && reorg_id != search->last_reorg_id;
	selection->blocks = lappend(selection->blocks, entry->blocks);
	search->last_reorg_id = reorg_id;
}

static int
compare_heights(const ListCell *a, const ListCell *b)
{
	int64 left = ((FoundBlock *) lfirst(a))->height;
	int64 right = ((FoundBlock *) lfirst(b))->height;

	return (left > right) - (left < right);
}

/* For an occasion that takes every row, whatever its hash. This reads nothing. */
Selection *
all_rows(Guard *guard, Heights heights, Occasion occasion)
{
	Selection *selection = palloc(sizeof(Selection));

	*selection = (Selection){guard,
							 occasion,
							 heights,
							 .whole = true,
							 .highest_loser = NO_HEIGHT,
							 .highest = NO_HEIGHT};
	return selection;
}

Search *
search_begin(Guard *guard, Heights heights, Occasion occasion)
{
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(BlocksAtHeight),
					   .hcxt = CurrentMemoryContext};
	Search *search = palloc0(sizeof(Search));

	search->selection = all_rows(guard, heights, occasion);
	search->selection->ended_before = transactions_ended();
	search->by_height = hash_create("reorg_guard found blocks", 16, &control,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return search;
}

Selection *
search_end(Search *search)
{
	Selection *selection = search->selection;
	ListCell *cell;

	hash_destroy(search->by_height);
	list_sort(selection->blocks, compare_heights);
	foreach (cell, selection->blocks)
		int64s_append_new(&selection->found, ((FoundBlock *) lfirst(cell))->height);
	selection->whole = false;
	selection->heights = height_list(selection->found);
	selection->highest = selection->heights.to;
	return selection;
}

Selection *
find_rows(Guard *guard, Heights heights, Occasion occasion)
{
	Search *search = search_begin(guard, heights, occasion);

	survey(guard, heights, occasion, search_consider, search);
	return search_end(search);
}

Int64List
heights_to_refill(const Selection *selection, Refill refill)
{
	Int64List heights = {0};
	ListCell *cell;

	foreach (cell, selection->blocks)
		if (((FoundBlock *) lfirst(cell))->fate.refill == refill)
			int64s_append_new(&heights, ((FoundBlock *) lfirst(cell))->height);
	return heights;
}
