/*
 * opinions.c
 *	  Have several endpoints agree on logs that are not proved.
 *
 * The same fetch is made of one endpoint after another, and their blocks are compared.
 */
#include "postgres.h"

#include "fetch/checks.h"
#include "fetch/opinions.h"

typedef struct Opinion
{
	Source *source;
	int64 to;
	List *blocks; /* those with a log that is needed */
	const Header *end;
} Opinion;

/* Whether every log is under the root of a recorded header, and cannot be forged. */
bool
is_self_evident(const Fetch *fetch)
{
	ListCell *cell;

	if (fetch_blocks(fetch) == 0)
		return fetch->end == NULL || fetch->end->status == STATUS_CANONICAL;
	foreach (cell, fetch->exams)
	{
		const Exam *exam = lfirst(cell);

		if (!exam->commitment.hash_matches || exam->has_outsiders ||
			exam->header->status != STATUS_CANONICAL)
			return false;
	}
	return fetch->method.by_blocks && open_exams(fetch) == NIL &&
		   !needs_have_wish(fetch->needs);
}

static bool
is_same_block(List *needs, const FetchedBlock *one, const FetchedBlock *other)
{
	Summary ones = needs_summary(needs, one);
	Summary others = needs_summary(needs, other);

	return one->height == other->height && memcmp(one->hash, other->hash, ABI_WORD) == 0 &&
		   one->time == other->time && memcmp(ones.digest, others.digest, ABI_WORD) == 0;
}

static int64
height_in(List *blocks, int place)
{
	return place < list_length(blocks) ? ((FetchedBlock *) list_nth(blocks, place))->height
									   : MAX_HEIGHT;
}

/*
 * The lowest height at which they differ, or NO_HEIGHT. The end's header will be recorded.
 */
static int64
difference(List *needs, const Opinion *one, const Opinion *other)
{
	for (int i = 0; i < Max(list_length(one->blocks), list_length(other->blocks)); i++)
		if (height_in(one->blocks, i) != height_in(other->blocks, i) ||
			!is_same_block(needs, list_nth(one->blocks, i), list_nth(other->blocks, i)))
			return Min(height_in(one->blocks, i), height_in(other->blocks, i));
	return one->end != NULL && other->end != NULL &&
				   one->end->height == other->end->height &&
				   !keys_equal(one->end->hash.key, other->end->hash.key)
			   ? one->end->height
			   : NO_HEIGHT;
}

/* Of a fetch that is done. Returns how many sources have given what it has now. */
int
note_opinion(Fetch *fetch)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	Opinion *opinion = palloc(sizeof(Opinion));
	int agreeing = 1;
	ListCell *cell;

	*opinion = (Opinion){fetch->source, fetch->to, NIL, fetch->end};
	foreach (cell, fetch->blocks)
		if (block_is_needed(fetch->needs, lfirst(cell)))
			opinion->blocks = lappend(opinion->blocks, lfirst(cell));
	foreach (cell, fetch->opinions)
	{
		const Opinion *other = lfirst(cell);

		if (other->to != fetch->to || other->source == fetch->source)
			fetch->opinions = foreach_delete_current(fetch->opinions, cell);
		else
			agreeing += difference(fetch->needs, opinion, other) == NO_HEIGHT;
	}
	fetch->opinions = lappend(fetch->opinions, opinion);
	MemoryContextSwitchTo(caller);
	return agreeing;
}

/* A bit for the place of each source that has given its opinion. */
uint32
sources_heard(const Fetch *fetch)
{
	uint32 heard = 0;
	ListCell *cell;

	foreach (cell, fetch->opinions)
		heard |= 1U << ((Opinion *) lfirst(cell))->source->place;
	return heard;
}

/* One whose opinion differs from the last, and where. NULL if there is none. */
Source *
dissenter(const Fetch *fetch, int64 *height)
{
	ListCell *cell;

	foreach (cell, fetch->opinions)
	{
		*height = difference(fetch->needs, lfirst(cell), llast(fetch->opinions));
		if (*height != NO_HEIGHT)
			return ((Opinion *) lfirst(cell))->source;
	}
	return NULL;
}
