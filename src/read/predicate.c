/*
 * predicate.c
 *	  The conditions of a guarded table's views.
 *
 * reorg_guard.shows() reads lineage through the snapshot of the query that calls
 * it, and keeps what it read for that one execution. Below verified_height the
 * sweep has seen every row, so only a height with a rival header or in a suspect
 * range needs its hashes compared; everywhere else the height alone decides.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/cut.h"
#include "catalog/guard.h"
#include "catalog/suspect.h"
#include "catalog/write.h"
#include "verdict/judge.h"
#include "verdict/page_cache.h"

/* Contested heights are loaded a page at a time. */
#define PAGE_HEIGHTS 1024
#define CACHED_PAGES 16384

typedef struct ContestedPage
{
	CachedPage cached;
	uint64 contested[PAGE_HEIGHTS / 64];
} ContestedPage;

typedef struct ViewState
{
	int64 id; /* the first argument: a guard's, or a cut's */
	bool of_cut;
	Oid height_type;
	Oid hash_type;

	Guard *guard;
	Judge *judge;
	int64 bound;	/* no row above it is shown */
	int64 verified; /* the sweep has seen every row up to here, and none has come since */
	int64 settled;	/* both verified and within the bound */
	PageCache pages;
} ViewState;

static int64
view_bound(const Guard *guard, int64 released)
{
	const Chain *chain = guard->chain;

	return Min(chain->retraction == RETRACT_OFF ? Max(released, chain->released_peak)
												: released,
			   guard->held_from - 1);
}

/* A cut's functions take the cut first. With a hash, its guard comes last. */
static pg_noinline ViewState *
create_state(FunctionCallInfo fcinfo, bool of_cut)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	ViewState *state = palloc0(sizeof(ViewState));
	bool has_hash = PG_NARGS() > 2;

	require_arg(fcinfo, 0, of_cut ? "cut_id" : "guard_id");
	state->id = PG_GETARG_INT64(0);
	state->of_cut = of_cut;
	state->height_type = PG_NARGS() > 1 ? arg_base_type(fcinfo, 1) : INT8OID;
	state->hash_type = has_hash ? arg_base_type(fcinfo, 2) : TEXTOID;
	if (!is_height_type(state->height_type) || !is_hash_type(state->hash_type))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("a height must be an integer, and a hash text or bytea")));

	if (of_cut)
		state->bound = cut_height(state->id);
	if (has_hash)
	{
		Guard *guard = guard_read(PG_GETARG_INT64(of_cut ? 3 : 0), GetActiveSnapshot());

		state->guard = guard;
		state->verified =
			lowest_write(guard, Min(guard->verified_height, guard->held_from - 1),
						 GetActiveSnapshot()) -
			1;
		state->settled = guard->active ? Min(of_cut ? state->bound : guard->released_height,
											 state->verified)
									   : NO_HEIGHT;
		state->pages = page_cache_make(CurrentMemoryContext, sizeof(ContestedPage));
	}

	MemoryContextSwitchTo(caller);
	fcinfo->flinfo->fn_extra = state;
	return state;
}

/* A query for a few old rows never needs the chain's settings or its tip. */
static void
load_chain(ViewState *state)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(state));
	Chain *chain = guard_load_chain(state->guard, GetActiveSnapshot());

	state->judge = judge_create(chain, state->guard, JUST_READING);
	if (!state->of_cut)
	{
		int64 released = chain_released(chain, judge_tip(state->judge));

		state->bound = view_bound(state->guard, released);
		state->settled = Min(released, state->verified);
	}
	MemoryContextSwitchTo(caller);
}

static inline ViewState *
get_state(FunctionCallInfo fcinfo, bool of_cut)
{
	ViewState *state = fcinfo->flinfo->fn_extra;

	if (unlikely(state == NULL || state->id != PG_GETARG_INT64(0)))
		return create_state(fcinfo, of_cut);
	return state;
}

static void
mark_contested(ContestedPage *page, int64 height)
{
	page->contested[height % PAGE_HEIGHTS / 64] |= UINT64CONST(1) << (height % 64);
}

/*
 * Index entries are taken without looking at their rows. A stale one only
 * means that a height's hashes are compared when they need not be.
 */
static pg_noinline ContestedPage *
load_page(ViewState *state, int64 number)
{
	Chain chain = {.id = state->guard->chain_id, .snapshot = GetActiveSnapshot()};
	int64 first = number * PAGE_HEIGHTS;
	int64 last = first + PAGE_HEIGHTS - 1;
	List *suspects = suspects_between(state->guard, chain.snapshot, first, last);
	ListCell *cell;
	StoreScan scan;
	int64 height;
	ContestedPage *page;

	page_cache_make_room(&state->pages, number, CACHED_PAGES);
	page = page_cache_claim(&state->pages, number);
	memset(page->contested, 0, sizeof(page->contested));

	lineage_scan(&scan, &chain, HEADER_RIVAL, first, last);
	while (scan_next_entry(&scan, 2, &height))
		mark_contested(page, height);
	scan_end(&scan);
	foreach (cell, suspects)
	{
		const Suspect *suspect = lfirst(cell);

		for (height = Max(first, suspect->from_height);
			 height <= Min(last, suspect->to_height); height++)
			mark_contested(page, height);
	}

	page->cached.number = number;
	return page;
}

static inline bool
is_contested(ViewState *state, int64 height)
{
	int64 number = (int64) ((uint64) height / PAGE_HEIGHTS);
	ContestedPage *page = page_cache_find(&state->pages, number);

	if (unlikely(page == NULL))
		page = load_page(state, number);
	return (page->contested[(uint64) height % PAGE_HEIGHTS / 64] >> (height & 63)) & 1;
}

static inline Spelling
hash_of_row(const ViewState *state, FunctionCallInfo fcinfo)
{
	return row_spelling(PG_GETARG_DATUM(2), PG_ARGISNULL(2), state->hash_type);
}

static const Verdict *
verdict_on(ViewState *state, int64 height, Spelling hash)
{
	if (state->judge == NULL)
		load_chain(state);

	/* It is the same snapshot for a whole execution, though perhaps a new copy. */
	state->guard->chain->snapshot = GetActiveSnapshot();
	return judge_row(state->judge, height, hash);
}

static bool
is_disproved_row(ViewState *state, int64 height, Spelling hash)
{
	return (state->judge == NULL || !judge_clears(state->judge, height, hash)) &&
		   verdict_is_disproved(verdict_on(state, height, hash));
}

static pg_noinline bool
shows_by_hash(ViewState *state, int64 height, FunctionCallInfo fcinfo)
{
	Spelling hash;

	if (state->judge == NULL)
	{
		load_chain(state);
		if (height <= state->settled && !is_contested(state, height))
			return true;
	}
	if (height > state->bound)
		return false;
	hash = hash_of_row(state, fcinfo);
	return judge_clears(state->judge, height, hash) ||
		   verdict_on(state, height, hash)->fate.shown;
}

static inline int64
height_of_row(const ViewState *state, FunctionCallInfo fcinfo)
{
	if (likely(state->height_type == INT8OID && !PG_ARGISNULL(1) &&
			   PG_GETARG_INT64(1) >= 0))
		return PG_GETARG_INT64(1);
	return row_height(PG_GETARG_DATUM(1), PG_ARGISNULL(1), state->height_type);
}

SQL_FUNCTION(reorg_guard_shows);

/* reorg_guard.shows(guard_id, height, hash) */
Datum
reorg_guard_shows(PG_FUNCTION_ARGS)
{
	ViewState *state = get_state(fcinfo, false);
	int64 height = height_of_row(state, fcinfo);

	if (likely(height <= state->settled && !is_contested(state, height)))
		PG_RETURN_BOOL(true);
	PG_RETURN_BOOL(shows_by_hash(state, height, fcinfo));
}

SQL_FUNCTION(reorg_guard_within_cut);

/* reorg_guard.within_cut(cut_id, height) */
Datum
reorg_guard_within_cut(PG_FUNCTION_ARGS)
{
	ViewState *state = get_state(fcinfo, true);

	PG_RETURN_BOOL(height_of_row(state, fcinfo) <= state->bound);
}

SQL_FUNCTION(reorg_guard_cut_bound);

/* reorg_guard.cut_bound(cut_id) is read once, however often a join scans an index by it. */
Datum
reorg_guard_cut_bound(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(get_state(fcinfo, true)->bound);
}

SQL_FUNCTION(reorg_guard_cut_shows);

/* reorg_guard.cut_shows(cut_id, height, hash, guard_id) */
Datum
reorg_guard_cut_shows(PG_FUNCTION_ARGS)
{
	ViewState *state = get_state(fcinfo, true);
	int64 height = height_of_row(state, fcinfo);

	if (likely(height <= state->settled && !is_contested(state, height)))
		PG_RETURN_BOOL(true);
	PG_RETURN_BOOL(height <= state->bound &&
				   !is_disproved_row(state, height, hash_of_row(state, fcinfo)));
}

SQL_FUNCTION(reorg_guard_disproved);

/* reorg_guard.disproved(guard_id, height, hash) */
Datum
reorg_guard_disproved(PG_FUNCTION_ARGS)
{
	ViewState *state = get_state(fcinfo, false);

	PG_RETURN_BOOL(
		is_disproved_row(state, height_of_row(state, fcinfo), hash_of_row(state, fcinfo)));
}

SQL_FUNCTION(reorg_guard_view_bound);

/* reorg_guard.view_bound(guard_id): no row above this height is shown. */
Datum
reorg_guard_view_bound(PG_FUNCTION_ARGS)
{
	const Guard *guard = guard_by_id(PG_GETARG_INT64(0), GetActiveSnapshot());

	PG_RETURN_INT64(
		view_bound(guard, chain_released(guard->chain, tip_height(guard->chain))));
}
