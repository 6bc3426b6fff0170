/*
 * lane.c
 *	  One named loader that the worker runs: where it is, and how far it may go.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "base/query.h"
#include "base/transaction.h"
#include "catalog/event.h"
#include "events/factory.h"
#include "events/lane.h"

static Feed *
feed_of_guard(List *feeds, int64 guard_id)
{
	ListCell *cell;

	foreach (cell, feeds)
		if (((Feed *) lfirst(cell))->table.guard_id == guard_id)
			return lfirst(cell);
	return NULL;
}

/* NULL if the loader has no event table that runs. */
Lane *
lane_create(Loading *loading, const Loader *loader)
{
	Lane *lane = palloc0(sizeof(Lane));
	ListCell *cell;

	*lane = (Lane){loading,
				   loader->id,
				   pstrdup(loader->name),
				   .position = NO_HEIGHT,
				   .held_from = NOT_HELD,
				   .reorg_id = NO_REORG,
				   .may_be_held = true,
				   .span = span_begin(),
				   .error_height = NO_HEIGHT};
	foreach (cell, loading->feeds)
	{
		Feed *feed = lfirst(cell);

		if (feed->table.loader_id != loader->id)
			continue;
		feed->inner_factory = feed_of_guard(lane->feeds, feed->factory.guard_id);
		lane->has_inner_factory |= feed->inner_factory != NULL;
		lane->feeds = lappend(lane->feeds, feed);

		/* Any text will do for one that an earlier worker left. */
		if (feed->had_error)
			strlcpy(lane->error, "?", sizeof(lane->error));
	}
	return lane->feeds != NIL ? lane : NULL;
}

/* Drop whatever was fetched from this height up. */
void
lane_restart(Lane *lane, int64 cursor)
{
	ListCell *cell;

	foreach (cell, lane->pieces)
		piece_free(lfirst(cell));
	list_free(lane->pieces);
	lane->pieces = NIL;
	lane->cursor = cursor;
	foreach (cell, lane->feeds)
		forget_children(lfirst(cell), cursor);
}

/* The chain is stale once it has lasted for the grace. */
void
lane_set_error(Lane *lane, const char *error, int64 grace_ms)
{
	int length = pg_mbcliplen(error, (int) strlen(error), LANE_ERROR_BYTES - 1);

	lane->error_height = lane->cursor;
	if (strncmp(lane->error, error, length) == 0 && lane->error[length] == '\0')
		return;
	strlcpy(lane->error, error, length + 1);
	lane->error_grace_ms = grace_ms;
	lane->error_is_unsaved = true;
}

/* Called outside a transaction. Only a change is written and logged. */
void
lane_save_error(Lane *lane)
{
	const char *error = lane->error[0] != '\0' ? lane->error : NULL;

	if (!lane->error_is_unsaved)
		return;
	transaction_begin("loading events");
	private_run("SELECT reorg_guard.note_feed_error($1, $2, $3, $4)",
				SQL_ARGS(int64_arg(lane->loading->chain_id), int64_arg(lane->loader_id),
						 string_arg(error), int64_arg(lane->error_grace_ms)),
				NULL, NULL);
	transaction_commit();
	lane->error_is_unsaved = false;
	if (error != NULL)
		ereport(LOG, (errmsg("loading events for loader \"%s\": %s", lane->loader, error)));
}

static void
clear_error(Lane *lane)
{
	lane_set_error(lane, "", 0);
	lane->rest.failures = 0;
}

/* It is written, or has nothing to write. */
void
lane_pass_first_piece(Lane *lane)
{
	Piece *piece = linitial(lane->pieces);
	ListCell *cell;

	lane->cursor = piece->to + 1;
	foreach (cell, lane->feeds)
		if (((Feed *) lfirst(cell))->inner_factory != NULL)
			((Feed *) lfirst(cell))->children_below = lane->cursor;
	if (piece_blocks(piece) > 0 && lane->cursor > lane->error_height)
		clear_error(lane);
	lane->pieces = list_delete_first(lane->pieces);
	piece_free(piece);
}

static const Loader *
loader_with_id(List *loaders, int64 id)
{
	ListCell *cell;

	foreach (cell, loaders)
		if (((Loader *) lfirst(cell))->id == id)
			return lfirst(cell);
	return NULL;
}

/* NULL unless the loader has one. */
static char *
stopped_table(int64 loader_id)
{
	return private_string("SELECT reorg_guard.stopped_table($1)::text",
						  SQL_ARGS(int64_arg(loader_id)));
}

/* The loader with the name that the lane's table asked for, or NULL if it is gone. */
static const Loader *
wanted_loader(const Lane *lane, List *loaders)
{
	return loader_with_name(loaders, ((Feed *) linitial(lane->feeds))->wanted_loader);
}

/* That loader, if the table is apart from it and it is no other program's. Else NULL. */
static const Loader *
partner_of(const Lane *lane, List *loaders)
{
	const Loader *wanted = wanted_loader(lane, loaders);

	return wanted && wanted->id != lane->loader_id && wanted->loads_events ? wanted : NULL;
}

/* NULL if there is none, or it is held by a stopped table. */
static const Loader *
loader_to_join(const Lane *lane, List *loaders)
{
	const Loader *partner = partner_of(lane, loaders);

	return partner != NULL && stopped_table(partner->id) == NULL ? partner : NULL;
}

bool
lane_can_join(const Lane *lane, List *loaders)
{
	const Loader *partner = loader_to_join(lane, loaders);

	return partner != NULL ? lane->position == partner->position
						   : wanted_loader(lane, loaders) == NULL;
}

static void
do_not_pass(Lane *lane, const Loader *other)
{
	if (other != NULL && other->position >= lane->position)
		lane->limit = Min(lane->limit, other->position - 1);
}

/* Of two loaders that are to become one, whichever is behind catches up with the other. */
static void
limit_by_partners(Lane *lane, List *loaders)
{
	ListCell *cell;

	do_not_pass(lane, loader_to_join(lane, loaders));
	foreach (cell, lane->loading->lanes)
	{
		const Lane *other = lfirst(cell);
		const Loader *partner = partner_of(other, loaders);

		if (partner != NULL && partner->id == lane->loader_id)
			do_not_pass(lane, loader_with_id(loaders, other->loader_id));
	}
}

/* False if a factory has gone back, and so may have more children than were asked for. */
static bool
limit_by_factory(Lane *lane, Feed *feed, List *loaders)
{
	const Loader *factory = loader_with_id(loaders, feed->factory.loader_id);
	bool has_gone_back;

	if (factory == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the factory of %s was dropped or unguarded",
							   qualified_name(feed->table.relid))));
	has_gone_back = feed->inner_factory == NULL && factory->position < feed->children_below;
	if (has_gone_back)
	{
		lane_restart(lane, lane->position);
		forget_children(feed, factory->position);
	}
	if (feed->inner_factory == NULL)
		lane->limit = Min(lane->limit, factory->position - 1);
	read_children(feed, factory->position);
	return !has_gone_back;
}

/* A table that stops makes all lanes anew, so one that was not held never will be. */
static void
refuse_if_held(Lane *lane)
{
	char *stopped = lane->may_be_held ? stopped_table(lane->loader_id) : NULL;

	if (stopped != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("%s is stopped, and the triggers of both tables may write "
						"other tables of their loader; resume it, or stop this one too",
						stopped)));
	lane->may_be_held = false;
}

/* False if it had to drop what was fetched. */
static bool
find_limit(Lane *lane, const Chain *chain, List *loaders)
{
	bool is_kept = true;
	ListCell *cell;

	refuse_if_held(lane);
	lane->limit = tip_height(chain);
	limit_by_partners(lane, loaders);
	foreach (cell, lane->feeds)
	{
		Feed *feed = lfirst(cell);

		if (feed->start_height == NO_HEIGHT)
			lane->limit = NO_HEIGHT;
		if (feed->factory_column != NO_COLUMN)
			is_kept &= limit_by_factory(lane, feed, loaders);
	}
	return is_kept;
}

/* False if a reorg or a rewind has made what was fetched useless. */
bool
lane_survey(Lane *lane, const Chain *chain, List *loaders)
{
	const Loader *loader = loader_with_id(loaders, lane->loader_id);
	int64 fork = lowest_fork_since(chain, &lane->reorg_id);
	int64 fetched = lane->pieces ? ((Piece *) llast(lane->pieces))->to : lane->cursor - 1;
	bool is_unmoved;
	ListCell *cell;

	if (loader == NULL)
		elog(ERROR, "loader \"%s\" is gone", lane->loader);
	lane->held_from = loader->held_from;

	/* To every lane, a held loader is where it will be sent back to. */
	foreach (cell, loaders)
		((Loader *) lfirst(cell))->position = resume_height(lfirst(cell));
	is_unmoved = loader->position == lane->position && fork >= fetched;
	if (!is_unmoved)
	{
		lane->position = loader->position;
		lane->advanced_at = GetCurrentTimestamp();
		lane->error_height = NO_HEIGHT;
		lane->rest = (Rest){0};
		lane_restart(lane, loader->position);
	}
	if (fork < MAX_HEIGHT)
		foreach (cell, lane->feeds)
			forget_children(lfirst(cell), fork + 1);

	is_unmoved &= find_limit(lane, chain, loaders);
	if (lane->cursor > lane->limit && lane->error[0] != '\0')
		clear_error(lane);
	return is_unmoved;
}
