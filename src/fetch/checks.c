/*
 * checks.c
 *	  Decide which of a fetch's blocks to examine, and act on what is found.
 *
 * A block that is proved takes its logs from its receipts. Any other takes them from
 * eth_getLogs, and gets an exam as a second opinion if those may be wrong, or if it
 * is a sample. A node that such an exam contradicts about history is caught.
 */
#include "postgres.h"

#include "catalog/commitment.h"
#include "fetch/answers.h"
#include "fetch/checks.h"
#include "fetch/pruning.h"
#include "fetch/samples.h"

static int
place_for(const Fetch *fetch, int64 height)
{
	int place = list_length(fetch->exams);

	while (place > 0 && ((Exam *) list_nth(fetch->exams, place - 1))->height >= height)
		place--;
	return place;
}

/* NULL if there is none. */
Exam *
exam_at(const Fetch *fetch, int64 height)
{
	int place = place_for(fetch, height);
	Exam *exam = place < list_length(fetch->exams) ? list_nth(fetch->exams, place) : NULL;

	return exam != NULL && exam->height == height ? exam : NULL;
}

/* Returns the exam at that height. If it is new, it asks only for its header. */
Exam *
add_exam(Fetch *fetch, int64 height)
{
	if (exam_at(fetch, height) == NULL)
	{
		Exam *exam = exam_create(height, NULL);

		exam->wanted = parts_of_every_block(fetch->needs, height);
		exam->keeps_receipts = needs_have_wish(fetch->needs);
		fetch->exams = list_insert_nth(fetch->exams, place_for(fetch, height), exam);
	}
	return exam_at(fetch, height);
}

void
ask_opinion(Fetch *fetch, int64 height)
{
	Exam *exam = add_exam(fetch, height);

	exam->is_opinion = true;
	exam_begin(exam, fetch->source, false);
}

/* After a failure, the header is not taken from the follower: it may be what is wrong. */
void
examine_each_block(Fetch *fetch, const Chain *chain)
{
	for (int64 height = fetch->from; height <= fetch->to; height++)
	{
		Header *recorded = canonical_at(chain, height);
		Exam *exam;

		if (recorded == NULL && fetch->method.is_recent)
			continue;
		exam = add_exam(fetch, height);
		exam->header = recorded;
		if (recorded == NULL || exam->wanted != 0)
			continue;
		if (!fetch->method.explains &&
			commitment_recall(chain, recorded, &exam->commitment) &&
			(exam->commitment.hash_matches || fetch->rules->settings->quorum == 1))
			exam_set_commitment(exam, fetch->rules);
		else if (!fetch->method.proves && fetch->rules->has_bare_headers)
			exam_do_without_commitment(exam);
	}
}

static bool
is_proved(const Exam *exam)
{
	return exam->finding == FOUND_PROVED || exam->is_ruled_out;
}

/* In a fetch by blocks, the exams of those whose logs eth_getLogs must give. */
List *
open_exams(const Fetch *fetch)
{
	List *open = NIL;
	ListCell *cell;

	foreach (cell, fetch->method.by_blocks ? fetch->exams : NIL)
		if (!is_proved(lfirst(cell)) && ((Exam *) lfirst(cell))->finding != FOUND_NO_BLOCK)
			open = lappend(open, lfirst(cell));
	return open;
}

/* End the fetch below a bad block, if that leaves any. The next fetch fails on it. */
static bool
stops_below(Fetch *fetch, const Exam *exam)
{
	if (!fetch->method.by_blocks || exam->height == fetch->from)
		return false;
	fetch->to = Min(fetch->to, exam->height - 1);
	return true;
}

static void
refuse(Fetch *fetch, const Exam *exam, const char *why)
{
	if (!stops_below(fetch, exam))
		fetch_fail(
			fetch, FETCH_WRONG,
			psprintf("block %lld cannot be proved: %s", (long long) exam->height, why));
}

/* A node is often wrong about a new block for a moment. */
static void
blame(Fetch *fetch, const Exam *exam)
{
	if (!fetch->method.is_recent)
		fetch->caught_at = exam->height;
}

static FetchedBlock *
block_of_exam(Fetch *fetch, const Exam *exam)
{
	FetchedBlock *block = block_of_header(&fetch->blocks, exam->header);

	if (block == NULL)
		fetch_fail(fetch, FETCH_WRONG, OTHER_BLOCK);
	return block;
}

/* The block is refused instead if it needs the second opinion of its receipts. */
static void
do_without_receipts(Fetch *fetch, const Exam *exam)
{
	Source *source = fetch->source;
	const FetchedBlock *block = block_of_exam(fetch, exam);

	if (!source_gives_up_receipts(source, exam->lacks_method) ||
		(block != NULL && block->needs_opinion && source->gives_receipts) ||
		(fetch->method.proves && !fetch->method.is_recent && !source_is_trusted(source)))
		refuse(fetch, exam, exam->why ? exam->why : "the node gives no receipts");
}

/* Receipts that are fetched anyway are proved in history too. */
static bool
wants_proof_of(const Fetch *fetch, const Exam *exam)
{
	return fetch->method.proves ||
		   (exam->wanted & PART_RECEIPTS && fetch->rules->settings->proof != PROOF_NONE);
}

static void
judge(Fetch *fetch, Exam *exam)
{
	exam->is_judged = true;
	if (exam->finding == FOUND_NO_RECEIPTS)
		do_without_receipts(fetch, exam);
	else if (exam->finding == FOUND_MISMATCH && wants_proof_of(fetch, exam) &&
			 exam->commitment.hash_matches &&
			 fetch->rules->mismatches <= MISMATCHES_BY_CHANCE)
		refuse(fetch, exam, exam->why);
	else if ((exam->finding == FOUND_DISPROVED || exam->finding == FOUND_LACKING) &&
			 !stops_below(fetch, exam))
	{
		blame(fetch, exam);
		fetch->is_disproved = exam->finding == FOUND_DISPROVED;
		if (fetch->is_disproved)
			refuse(fetch, exam, exam->why);
		else
			fail_for_lack(fetch, exam->height);
	}
}

static bool
may_go_on(const Fetch *fetch)
{
	return fetch->failure == FETCH_SOUND && fetch->search.exam == NULL;
}

static bool
judge_exams(Fetch *fetch)
{
	ListCell *cell;

	foreach (cell, fetch->exams)
	{
		Exam *exam = lfirst(cell);

		if (exam->stage == STAGE_DONE && !exam->is_judged && exam->height <= fetch->to &&
			may_go_on(fetch))
			judge(fetch, exam);
		if (exam->height > fetch->to)
			fetch->exams = foreach_delete_current(fetch->exams, cell);
	}
	return may_go_on(fetch);
}

static void
begin_proof(Fetch *fetch, Exam *exam)
{
	const Commitment *commitment = &exam->commitment;
	bool needs_opinion = !fetch->method.is_recent && !source_is_trusted(fetch->source);

	exam->is_ruled_out =
		!needs_have_filter(fetch->needs) ||
		(rules_trust_bloom(fetch->rules, commitment, exam->height) &&
		 !needs_match_bloom(fetch->needs, &commitment->bloom, exam->height));
	exam->is_opinion |= needs_opinion;
	if (exam->is_ruled_out)
		return;
	if (commitment->has_root || needs_opinion ||
		rules_demand_proof(fetch->rules, commitment, exam->height))
		exam_begin(exam, fetch->source, needs_opinion);
	else
		rules_note_mismatch(fetch->rules, commitment);
}

/* Before logs are asked for. It is called again if the needs grow. */
void
prove_blocks(Fetch *fetch)
{
	ListCell *cell;

	if (fetch->search.exam != NULL)
		search_on(fetch);
	if (!judge_exams(fetch))
		return;
	foreach (cell, fetch->method.proves ? fetch->exams : NIL)
		if (((Exam *) lfirst(cell))->stage == STAGE_IDLE)
			begin_proof(fetch, lfirst(cell));
	(void) judge_exams(fetch);
}

/* Some nodes have Polygon's own logs only in eth_getLogs. */
static void
take_proved_logs(FetchedBlock *block, const Exam *exam)
{
	ListCell *cell;

	block->logs = list_copy(block->logs);
	foreach (cell, block->logs)
		if (memcmp(((Log *) lfirst(cell))->transaction_hash, exam->commitment.state_sync,
				   ABI_WORD) != 0)
			block->logs = foreach_delete_current(block->logs, cell);
	block_take_all_logs(block, exam->logs);
}

static FetchedBlock
by_its_exam(Fetch *fetch, FetchedBlock block, const Exam *exam)
{
	ListCell *cell;

	if (exam->finding == FOUND_PROVED)
		take_proved_logs(&block, exam);
	else if (exam->finding != FOUND_NO_RECEIPTS && exam->logs != NIL)
		block_take_all_logs(&block, exam->logs);
	else
	{
		block.logs = list_copy(block.logs);
		foreach (cell, exam->logs)
			block_add_log(&block, lfirst(cell), 0);
		block_put_in_order(&block);
	}
	block.needs_opinion = false;
	return block;
}

/* Receipts that are not proved may be what is wrong, so they only add to an answer. */
static void
compare_with_exam(Fetch *fetch, FetchedBlock *block, const Exam *exam)
{
	FetchedBlock examined = by_its_exam(fetch, *block, exam);
	Summary said = needs_summary(fetch->needs, block);
	Summary found = needs_summary(fetch->needs, &examined);
	bool differs = memcmp(said.digest, found.digest, KECCAK256_BYTES) != 0;
	bool is_better = exam->finding == FOUND_PROVED || found.count > said.count;

	fetch->is_vouched |= exam->logs != NIL;
	if (differs && !block->needs_opinion && !exam->has_outsiders)
	{
		if (is_better && !fetch->method.by_blocks)
			blame(fetch, exam);
		if (is_better ? !fetch->method.by_blocks : found.count == said.count)
			fetch_fail(fetch, FETCH_WRONG,
					   psprintf("its logs of block %lld are not those that the block has",
								(long long) block->height));
	}
	if (is_better || block->needs_opinion)
		*block = examined;
}

static void
use_exam(Fetch *fetch, Exam *exam)
{
	bool is_first_word = fetch->method.proves && exam->finding == FOUND_PROVED;
	FetchedBlock *block;

	if (exam->stage != STAGE_DONE || exam->is_used || exam->header == NULL ||
		!(exam->is_opinion || exam->finding == FOUND_PROVED))
		return;
	exam->is_used = true;
	block = block_of_exam(fetch, exam);
	if (block != NULL && is_first_word)
		take_proved_logs(block, exam);
	else if (block != NULL)
		compare_with_exam(fetch, block, exam);
}

static bool
has_needed_log(const Fetch *fetch, int64 height)
{
	ListCell *cell;

	foreach (cell, fetch->blocks)
		if (((FetchedBlock *) lfirst(cell))->height == height)
			return needs_summary(fetch->needs, lfirst(cell)).count > 0;
	return false;
}

static void
ask_second_opinions(Fetch *fetch)
{
	List *open = open_exams(fetch);
	ListCell *cell;

	foreach (cell, fetch->blocks)
		if (((FetchedBlock *) lfirst(cell))->needs_opinion)
		{
			Exam *exam = add_exam(fetch, ((FetchedBlock *) lfirst(cell))->height);

			exam->is_opinion = true;
			exam_begin(exam, fetch->source, fetch->source->gives_receipts);
		}
	foreach (cell, open)
	{
		const Exam *exam = lfirst(cell);

		if (exam_shows_logs(exam) && !has_needed_log(fetch, exam->height) &&
			needs_match_bloom(fetch->needs, &exam->commitment.bloom, exam->height))
			ask_opinion(fetch, exam->height);
	}
	for (int i = 0; i < fetch->suspects.count && needs_have_filter(fetch->needs); i++)
		if (fetch->suspects.items[i] >= fetch->from &&
			fetch->suspects.items[i] <= fetch->to)
			ask_opinion(fetch, fetch->suspects.items[i]);
}

/* A header that reproduces its hash may still be an orphan's. */
static void
check_links(Fetch *fetch)
{
	for (int i = 1; i < list_length(fetch->exams); i++)
	{
		const Exam *parent = list_nth(fetch->exams, i - 1);
		const Exam *child = list_nth(fetch->exams, i);

		if (child->height == parent->height + 1 && child->commitment.hash_matches &&
			parent->commitment.hash_matches && fetch->rules->settings->check_parents &&
			memcmp(child->commitment.parent, parent->commitment.hash, ABI_WORD) != 0)
			fetch_fail(fetch, FETCH_WRONG, "the node gave headers of two branches");
	}
}

/* Once all logs that are needed have been asked for, and are in order. */
void
check_logs(Fetch *fetch)
{
	ListCell *cell;

	if (!fetch->method.is_recent)
		check_links(fetch);
	if (fetch->failure != FETCH_SOUND)
		return;
	ask_second_opinions(fetch);
	if (fetch->method.samples)
		take_samples(fetch);
	foreach (cell, judge_exams(fetch) ? fetch->exams : NIL)
		use_exam(fetch, lfirst(cell));
}

/* How well a block is known, once its fetch is done. */
Standard
standard_at(const Fetch *fetch, int64 height)
{
	const Exam *exam = fetch->method.proves ? exam_at(fetch, height) : NULL;

	if (!fetch->method.proves)
		return fetch->method.is_owed ? STANDARD_OWED : STANDARD_CHECKED;
	if (exam == NULL || is_proved(exam))
		return STANDARD_PROVED;
	return exam->finding == FOUND_NO_RECEIPTS || exam->finding == FOUND_MISMATCH ||
				   !rules_are_known(fetch->rules)
			   ? STANDARD_OWED
			   : STANDARD_CHECKED;
}

/* Whether a block has had what second opinion there is. */
bool
is_confirmed_at(const Fetch *fetch, int64 height)
{
	const Exam *exam = exam_at(fetch, height);

	return exam != NULL && needs_have_filter(fetch->needs)
			   ? exam->is_opinion || is_proved(exam)
			   : fetch->method.by_blocks;
}
