/*
 * step.c
 *	  What every step of a poll can do: ask, fail, and look at lineage.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "follow/step.h"
#include "verdict/judge.h"

/* Note what is wrong, and poll again at the usual time. */
StepResult
step_wait(Step *step, TroubleKind kind, const char *text)
{
	step->trouble = trouble_of(kind, text);
	return STEP_LEVEL;
}

/* The same, and back off. */
StepResult
step_fail(Step *step, TroubleKind kind, const char *text)
{
	step->trouble = trouble_of(kind, text);
	return STEP_FAILED;
}

Trouble
trouble_of(TroubleKind kind, const char *text)
{
	Trouble trouble = {kind, NO_HEIGHT};

	strlcpy(trouble.text, text,
			pg_mbcliplen(text, (int) strlen(text), TROUBLE_BYTES - 1) + 1);
	return trouble;
}

/* Why the last answer lacks something. */
const char *
answer_failure(const Poller *poller)
{
	return poller->node.inquiry.failure ? poller->node.inquiry.failure
										: "the node gave another block than was asked for";
}

/* The last answer's first header, or NULL. */
Header *
answered_header(const Poller *poller)
{
	return poller->node.inquiry.headers ? linitial(poller->node.inquiry.headers) : NULL;
}

StepResult
ask_heights(Step *step, FollowStep purpose, int64 from, int64 to)
{
	step->poller->step = purpose;
	node_ask_heights(&step->poller->node, from, to);
	return STEP_ASKED;
}

/* False if the protocol cannot. */
bool
ask_for_hash(Step *step, FollowStep purpose, BlockHash hash)
{
	if (step->poller->node.protocol->by_hash == NULL || hash.key == NULL)
		return false;
	step->poller->step = purpose;
	node_ask_header(&step->poller->node, hash.text);
	return true;
}

/* False if the chain was moved or dropped while we waited, and must be read again. */
bool
lock_unmoved(Step *step)
{
	Chain *chain = chain_lock_by_id(step->settings->chain_id);
	Header *tip = chain ? canonical_tip(chain) : NULL;

	if (chain == NULL || follow_revision(chain->id) != step->settings->revision)
		return false;
	step->chain = chain;
	return tip == NULL ? step->tip == NULL : same_block(tip, step->tip);
}

bool
same_block(const Header *one, const Header *other)
{
	return one != NULL && other != NULL && one->height == other->height &&
		   keys_equal(one->hash.key, other->hash.key);
}

bool
is_parent_of(const Header *parent, const Header *child)
{
	return parent != NULL && parent->height < child->height &&
		   keys_equal(child->parent.key, parent->hash.key);
}

HeaderStatus
recorded_status(const Chain *chain, const Header *header)
{
	Header *recorded = header_by_key(chain, header->hash.key);

	return same_block(recorded, header) ? recorded->status : STATUS_UNRECORDED;
}

bool
header_is_canonical(const Chain *chain, const Header *header)
{
	return recorded_status(chain, header) == STATUS_CANONICAL;
}

bool
header_is_disproved(const Chain *chain, const Header *header)
{
	Spelling spelling = {header->hash.text, (int) strlen(header->hash.text), false};

	return verdict_is_disproved(
		judge_row(judge_create(chain, NULL, JUST_READING), header->height, spelling));
}

/* Has an admin let lineage break somewhere at these heights? */
bool
is_passed(const Step *step, int64 low, int64 high)
{
	Int64List passed = step->settings->passed;

	for (int i = 0; i < passed.count; i++)
		if (passed.items[i] >= low && passed.items[i] <= high)
			return true;
	return false;
}

void
streak_goes_on(Streak *streak)
{
	if (streak->polls == 0)
		streak->since = GetCurrentTimestamp();
	streak->polls = Min(streak->polls + 1, STEADY_POLLS);
}

bool
streak_is_steady(const Streak *streak)
{
	return streak->polls >= STEADY_POLLS &&
		   TimestampDifferenceExceeds(streak->since, GetCurrentTimestamp(), STEADY_MS);
}
