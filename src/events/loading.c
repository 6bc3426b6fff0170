/*
 * loading.c
 *	  Load one chain's event tables.
 *
 * Each named loader with event tables is a lane. A lane fetches several pieces at once,
 * and writes them in order, one transaction each. It moves only by reorg_advance()'s
 * rules, and learns of a reorg as any loader does: its position has gone back.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "api/loader.h"
#include "base/query.h"
#include "base/transaction.h"
#include "base/version.h"
#include "catalog/loader_lock.h"
#include "events/factory.h"
#include "events/fetch.h"
#include "events/insert.h"
#include "events/loading.h"
#include "lineage/history.h"

#define ACTIVITY "loading events"

/*
 * The follower wakes us for its headers. This finds those of others, and the ends of rests.
 */
#define IDLE_LOOK_MS 1000
#define BUSY_LOOK_MS 50

static Loading *loading = NULL;

/* Whose work is under way, and so to blame for an error. */
static Lane *working = NULL;
static bool is_writing = false;

static void
unload(void)
{
	ListCell *cell;

	if (loading == NULL)
		return;
	foreach (cell, loading->lanes)
		lane_restart(lfirst(cell), MAX_HEIGHT);
	sources_close(loading->sources);
	MemoryContextDelete(loading->context);
	loading = NULL;
}

/* Leaves nothing loaded unless the chain is followed with evm, and has event tables. */
static void
load(const Chain *chain)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard events", ALLOCSET_DEFAULT_SIZES);
	List *loaders = loader_list(chain);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Loading *loaded = palloc0(sizeof(Loading));
	ListCell *cell;

	*loaded = (Loading){context, chain->id, follow_settings(chain->id),
						feeds_read(chain->id, true)};
	if (loaded->feeds != NIL && chain_can_load_events(loaded->settings))
	{
		loaded->sources = sources_open(loaded->settings->endpoints);
		foreach (cell, loaders)
		{
			Lane *lane = lane_create(loaded, lfirst(cell));

			if (lane != NULL)
				loaded->lanes = lappend(loaded->lanes, lane);
		}
		MemoryContextSetParent(context, TopMemoryContext);
		loading = loaded;
	}
	MemoryContextSwitchTo(caller);
}

/* A loader is added with its table, so one that was read before them may lack a lane. */
static bool
is_current(void)
{
	int in_lanes = 0;
	ListCell *cell;

	foreach (cell, loading->lanes)
		in_lanes += list_length(((Lane *) lfirst(cell))->feeds);
	return in_lanes == list_length(loading->feeds) &&
		   follow_revision(loading->chain_id) == loading->settings->revision &&
		   feeds_are_current(loading->feeds, loading->chain_id);
}

/* Begins a transaction. NULL if the chain or the extension is gone. */
static Chain *
begin_with_chain(int64 chain_id)
{
	transaction_begin(ACTIVITY);
	return schema_is_installed() ? chain_by_id(chain_id, LATEST) : NULL;
}

/*
 * Give a table its start, or the loader that it has caught up with. True if any had a need.
 */
static bool
place_tables(const Lane *lane, const Chain *chain, List *loaders)
{
	int64 head = sources_height(loading->sources);
	bool is_needed = false;
	ListCell *cell;

	foreach (cell, lane->feeds)
	{
		const Feed *feed = lfirst(cell);
		bool can_start = feed->start_height == NO_HEIGHT && head != NO_HEIGHT;

		if (can_start || lane_can_join(lane, loaders))
		{
			private_run(can_start ? "SELECT reorg_guard.start_feed($1, $2, $3)"
								  : "SELECT reorg_guard.join_loader($1, $2)",
						SQL_ARGS(int64_arg(chain->id), int64_arg(feed->table.guard_id),
								 int64_arg(head)),
						NULL, NULL);
			is_needed = true;
		}
	}
	return is_needed;
}

static bool
is_still_canonical(const Chain *chain, const Header *header)
{
	Header *recorded = header_by_key(chain, header->hash.key);

	return recorded != NULL && recorded->status == STATUS_CANONICAL;
}

/*
 * In a transaction of its own, so that the chain's lock is not held while rows are written.
 */
static bool
record_end(const Piece *piece)
{
	Chain *chain = begin_with_chain(loading->chain_id);
	bool is_recorded = false;

	if (chain != NULL && (chain = chain_lock_by_id(chain->id)) != NULL &&
		is_still_canonical(chain, piece->anchor))
	{
		query_run("SET LOCAL synchronous_commit = off", NO_SQL_ARGS, QUERY_WRITE, NULL,
				  NULL);
		is_recorded = record_sparse_checkpoint(chain, header_copy(piece->end));
	}
	transaction_commit();
	return is_recorded;
}

/*
 * Also in a transaction of its own. Until this works, a reorg keeps the lane from writing.
 */
static void
release_lane(const Lane *lane, const Piece *piece)
{
	Chain *chain = begin_with_chain(loading->chain_id);

	if (chain != NULL)
		release_for_worker(chain, lane->loader, lane->position, piece->end->height);
	transaction_commit();
}

/* As any loader does it. False if what was fetched has become useless. */
static bool
write_batch(Lane *lane, const Piece *piece)
{
	Chain *chain = begin_with_chain(loading->chain_id);

	/* With its lock held, no table joins the loader and no reorg moves it. */
	Loader *loader =
		chain ? loader_lock(loader_peek(chain, lane->loader), lane->position) : NULL;
	bool is_valid = loader != NULL && is_current() &&
					lane_survey(lane, chain, loader_list(chain)) &&
					piece->end->height < loader->held_from;

	if (is_valid)
	{
		advance_loader(chain, loader, lane->position, piece->end->height, piece->end->hash);
		insert_logs(lane->feeds, piece->logs);
		keep_new_children(lane->feeds, lane->position, piece->end->height);
	}
	transaction_commit();
	return is_valid;
}

static void
write_first_piece(Lane *lane)
{
	Piece *piece = linitial(lane->pieces);

	if (piece->end != NULL && piece->end->height >= lane->held_from)
		release_lane(lane, piece);
	is_writing = true;
	if (piece->end == NULL)
		lane_pass_first_piece(lane);
	else if (piece->end->status != STATUS_CANONICAL && !record_end(piece))
		fail_piece(lane, piece, "the node's block there conflicts with the recorded chain",
				   true);
	else if (write_batch(lane, piece))
	{
		lane->position = piece->end->height + 1;
		lane->advanced_at = GetCurrentTimestamp();
		lane_pass_first_piece(lane);
	}
	is_writing = false;
}

/* Returns how soon it has more to do, unless an answer or a header comes first. */
static int64
work_on_lane(Lane *lane)
{
	Chain *chain = begin_with_chain(loading->chain_id);
	List *loaders = chain ? loader_list(chain) : NIL;
	bool has_changed = chain == NULL;

	if (!has_changed && !(lane->is_broken && is_resting(&lane->rest)))
	{
		(void) lane_survey(lane, chain, loaders);
		has_changed = place_tables(lane, chain, loaders);
		if (!has_changed)
			lane_fetch(lane, chain);
	}
	transaction_commit();

	if (!has_changed && lane->pieces != NIL && ((Piece *) linitial(lane->pieces))->is_ready)
	{
		write_first_piece(lane);
		has_changed = true;
	}
	lane_save_error(lane);
	if (has_changed)
		return 0;
	return lane->pieces != NIL || lane->position <= lane->limit || lane->limit == NO_HEIGHT
			   ? BUSY_LOOK_MS
			   : IDLE_LOOK_MS;
}

/* Called outside a transaction. Returns when to call it again, or DT_NOEND for never. */
TimestampTz
loading_work(int64 chain_id)
{
	MemoryContext caller = CurrentMemoryContext;
	Chain *chain = begin_with_chain(chain_id);
	int64 pause = IDLE_LOOK_MS;
	ListCell *cell;

	if (loading != NULL && (chain == NULL || !is_current()))
		unload();
	if (loading == NULL && chain != NULL)
		load(chain);
	transaction_commit();
	if (loading == NULL)
		return DT_NOEND;

	http_progress();
	foreach (cell, loading->lanes)
	{
		int64 wanted;

		working = lfirst(cell);
		wanted = work_on_lane(working);
		pause = Min(pause, wanted);
		MemoryContextSwitchTo(caller);
	}
	working = NULL;
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), pause);
}

/*
 * After an error, once its transaction is rolled back. A batch that cannot be written is
 * halved until it is one block, so that all before that block is loaded. False if the error
 * was no lane's.
 */
bool
loading_abandon_step(const ErrorData *error)
{
	Lane *lane = working;
	bool may_pass = error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
					error->sqlerrcode == ERRCODE_QUERY_CANCELED;
	int64 blocks =
		lane && is_writing && lane->pieces ? piece_blocks(linitial(lane->pieces)) : 0;
	const char *text = error->message;

	working = NULL;
	if (lane == NULL)
		return false;
	lane_restart(lane, lane->cursor);
	if (blocks > 0 && !may_pass)
	{
		span_refused(&lane->span, blocks);
		text = psprintf("cannot write block %lld: %s", (long long) lane->cursor, text);
	}
	if (blocks <= 1 || may_pass)
	{
		may_pass |= ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
		rest_longer(&lane->rest, 0);
		lane_set_error(lane, text, may_pass ? loading->settings->patience_ms : 0);
		lane->is_broken = !is_writing;
	}
	is_writing = false;
	return true;
}
