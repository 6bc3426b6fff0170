/*
 * samples.c
 *	  Choose the blocks of a range whose logs are compared with receipts.
 *
 * One is the oldest for which the node gave logs. The other is among those below it, for
 * which a node that has pruned them gives none. It must have some logs, so if the oldest
 * has none, we look at the headers of a few more.
 */
#include "postgres.h"

#include "fetch/checks.h"
#include "fetch/samples.h"

#define HEADERS_LOOKED_AT 8

/* A height, which is just above the range if no block has a log that is needed. */
static int64
oldest_with_logs(const Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->blocks)
		if (block_is_needed(fetch->needs, lfirst(cell)))
			return ((FetchedBlock *) lfirst(cell))->height;
	return fetch->to + 1;
}

/* Sample the oldest block whose bloom matches, or else has logs. False if none has. */
static bool
sample_below(Fetch *fetch, int64 end)
{
	int64 chosen = end;
	ListCell *cell;

	foreach (cell, fetch->exams)
	{
		const Exam *exam = lfirst(cell);

		if (exam->height >= end || !exam_shows_logs(exam))
			continue;
		chosen = Min(chosen, exam->height);
		if (needs_match_bloom(fetch->needs, &exam->commitment.bloom, exam->height))
		{
			chosen = exam->height;
			break;
		}
	}
	if (chosen < end)
		ask_opinion(fetch, chosen);
	return chosen < end;
}

/* Called again whenever its exams have their answers. */
void
take_samples(Fetch *fetch)
{
	int64 end = oldest_with_logs(fetch);
	int64 silent = end - fetch->from;
	Sampling sampling = fetch->sampling;

	fetch->sampling = SAMPLING_OVER;
	if (sampling == SAMPLING_NOT_BEGUN)
	{
		(void) add_exam(fetch, fetch->from);
		if (end <= fetch->to)
			ask_opinion(fetch, end);
		fetch->sampling = SAMPLING_OLDEST;
	}
	else if (sampling == SAMPLING_SPREAD)
		(void) sample_below(fetch, end);
	else if (fetch->rules->has_bare_headers)
		fetch->is_vouched = true;
	else if (sampling == SAMPLING_OLDEST && !sample_below(fetch, end) && silent > 1)
	{
		for (int i = 1; i <= HEADERS_LOOKED_AT; i++)
			(void) add_exam(fetch, fetch->from + (silent - 1) * i / HEADERS_LOOKED_AT);
		fetch->sampling = SAMPLING_SPREAD;
	}
}
