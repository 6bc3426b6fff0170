/*
 * pruning.c
 *	  Find out from which block a node keeps its receipts, so as to say so.
 *
 * The search halves the heights between the block that it lacks and its head. An empty
 * block tells nothing, so the next few are tried. Only the words of a failure depend on
 * it.
 */
#include "postgres.h"

#include "fetch/answers.h"
#include "fetch/pruning.h"

#define FINDING_LASTS_MS 60000
#define MOST_EMPTY_BLOCKS 8

static void
fail(Fetch *fetch, int64 height)
{
	int64 keeps_from = fetch->source->keeps_from;

	fetch_fail(fetch, FETCH_WRONG,
			   keeps_from > height
				   ? psprintf("it keeps receipts only from %lld", (long long) keeps_from)
				   : psprintf("it has neither the receipts nor the logs of block %lld",
							  (long long) height));
}

static void
probe(Fetch *fetch, int64 height)
{
	fetch->search.exam = exam_create(height, NULL);
	exam_begin(fetch->search.exam, fetch->source, true);
}

static void
halve(Fetch *fetch)
{
	Search *search = &fetch->search;

	search->middle = search->low + (search->high - search->low) / 2;
	if (search->middle > search->low)
	{
		probe(fetch, search->middle);
		return;
	}
	fetch->source->keeps_from = search->has_found ? search->high : 0;
	if (search->exam != NULL)
		fetch->source->keeps_found_at = GetCurrentTimestamp();
	search->exam = NULL;
	fail(fetch, search->lacked);
}

/* At once, or when the search has ended. */
void
fail_for_lack(Fetch *fetch, int64 height)
{
	const Source *source = fetch->source;

	if (!fetch->method.explains ||
		!TimestampDifferenceExceeds(source->keeps_found_at, GetCurrentTimestamp(),
									FINDING_LASTS_MS))
	{
		fail(fetch, height);
		return;
	}
	fetch->search = (Search){height, height, Max(source_height(source), height) + 1};
	halve(fetch);
}

void
search_on(Fetch *fetch)
{
	Search *search = &fetch->search;
	const Exam *exam = search->exam;
	bool is_empty = exam->commitment.transactions == 0;

	if (exam_is_asking(exam))
		return;
	if (is_empty &&
		exam->height + 1 < Min(search->high, search->middle + MOST_EMPTY_BLOCKS))
	{
		probe(fetch, exam->height + 1);
		return;
	}
	if (is_empty ? exam->height + 1 < search->high
				 : exam->finding == FOUND_LACKING || exam->finding == FOUND_NO_RECEIPTS)
		search->low = exam->height;
	else
	{
		search->high = search->middle;
		search->has_found |= !is_empty;
	}
	halve(fetch);
}
