/*
 * history.c
 *	  Record the headers under a canonical one.
 */
#include "postgres.h"

#include "base/identity.h"
#include "lineage/carry_out.h"
#include "lineage/fork_choice.h"
#include "lineage/history.h"
#include "retract/marks.h"

static bool
is_canonical(const Header *recorded)
{
	return recorded != NULL && recorded->status == STATUS_CANONICAL;
}

static Header *
as_recorded(const Chain *chain, Header *header)
{
	Header *recorded = header_by_key(chain, header->hash.key);

	return recorded ? recorded : header;
}

static bool
is_free_below(const Chain *chain, const Header *child, int64 height)
{
	return canonical_at_or_above(chain, height)->height == child->height;
}

/* So that a branch of orphans goes in one reorg. True if the run links to the chain. */
static bool
record_rest_aside(Chain *chain, List *run, int from)
{
	for (int i = from; i >= 0; i--)
	{
		Header *header = as_recorded(chain, list_nth(run, i));

		if (is_canonical(header))
			return true;
		if (header->status == STATUS_UNRECORDED)
			header_insert(chain, header, STATUS_SIDE);
	}
	return is_canonical(header_by_key(chain, ((Header *) linitial(run))->parent.key));
}

/* Make the run's header at this place the parent of "child". False if the chain halts. */
static bool
record_parent(Chain *chain, Header *child, List *run, int place)
{
	Header *parent = as_recorded(chain, list_nth(run, place));
	Intent intent = INTENT_ACCEPT;

	if (!is_free_below(chain, child, parent->height + is_canonical(parent)) &&
		record_rest_aside(chain, run, place))
		intent = INTENT_INSIST;
	parent = as_recorded(chain, parent);
	return carry_out(chain, choose_fork(chain, parent, child, intent), intent, NULL)
			   ->outcome != OUTCOME_HALTED;
}

/*
 * Record an ascending run of linked headers whose last is canonical. That one vouches for
 * the rest, so they go in from the top, and replace whatever is in their way. With
 * "replace_parents", the run's links count for more than recorded ones. True if anything
 * changed.
 */
bool
record_ancestors(Chain *chain, List *run, bool replace_parents)
{
	bool changed = false;

	prevent_reentry();
	for (int i = list_length(run) - 1; i >= 0; i--)
	{
		const Header *shown = list_nth(run, i);
		Header *child = header_by_key(chain, shown->hash.key);
		const Header *parent = i > 0 ? list_nth(run, i - 1) : NULL;

		if (!is_canonical(child) || child->height != shown->height)
			break;
		if (!keys_equal(child->parent.key, shown->parent.key))
		{
			if (shown->parent.key == NULL ||
				(child->parent.key != NULL && !replace_parents))
				break;
			header_fill_parent(child, shown->parent);
			changed = true;
		}
		if (parent == NULL || (child->parent_height == parent->height &&
							   is_canonical(header_by_key(chain, parent->hash.key))))
			continue;
		if (!record_parent(chain, child, run, i - 1))
			break;
		changed = true;
	}
	return changed;
}

/* The same for a run that ends under "child", and is not what it names as its parent. */
bool
record_under_break(Chain *chain, Header *child, List *run)
{
	Header *top = llast(run);
	bool changed = false;

	prevent_reentry();
	if (top->height == child->height - 1)
		changed = record_parent(chain, child, run, list_length(run) - 1);
	else if (is_free_below(chain, child, top->height) &&
			 header_by_key(chain, top->hash.key) == NULL)
	{
		/* With no link, since the heights between are not known to be skipped. */
		header_insert(chain, top, STATUS_CANONICAL);
		mark_unswept(chain, top->height, top->height);
		changed = true;
	}
	return record_ancestors(chain, run, false) || changed;
}

/*
 * Record a header of history on its own, and let the gaps around it stay. False, with
 * nothing changed, unless it is below the tip and conflicts with nothing.
 */
bool
record_sparse_checkpoint(Chain *chain, Header *header)
{
	Header *above = canonical_at_or_above(chain, header->height);
	Header *recorded = header_by_key(chain, header->hash.key);
	Decision *decision;

	if (recorded != NULL || above == NULL)
		return is_canonical(recorded) && recorded->height == header->height;

	prevent_reentry();
	decision = choose_fork(chain, header, NULL, INTENT_INSIST);
	if (decision->outcome != OUTCOME_BACKFILLED)
		return false;
	carry_out(chain, decision, INTENT_INSIST, header);
	if (above->height > chain->sparse_below)
	{
		chain->sparse_below = above->height;
		chain_save(chain);
	}
	return true;
}
