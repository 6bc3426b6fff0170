/*
 * feed.c
 *	  What is to be loaded into one event table.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "events/feed.h"

enum
{
	COL_CHAIN_ID,
	COL_GUARD_ID,
	COL_START_HEIGHT,
	COL_FACTORY_ID,
	COL_STOPPED,
	COL_BINARY_HASHES,
	COL_LOADER,
	COL_EVENT,
	COL_ADDRESSES,
	COL_MATCHING,
	COL_FACTORY_PLACE,
	COL_LAST_ERROR
};

static Placement
placement_of(int64 guard_id)
{
	Guard *guard = guard_id >= 0 ? guard_read(guard_id, LATEST) : NULL;

	return guard && guard->active ? (Placement){guard_id, guard->relid, guard->loader_id}
								  : (Placement){guard_id, InvalidOid, NO_LOADER};
}

static void
read_definition(Feed *feed, const StoreScan *scan)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(caller, "reorg_guard addresses", ALLOCSET_DEFAULT_SIZES);
	List *addresses;

	MemoryContextSwitchTo(scratch);
	addresses = column_strings(scan, COL_ADDRESSES);
	MemoryContextSwitchTo(caller);

	feed->binary_hashes = column_bool(scan, COL_BINARY_HASHES);
	feed->wanted_loader = column_string(scan, COL_LOADER);
	feed->had_error = !column_is_null(scan, COL_LAST_ERROR);
	feed->event = abi_parse_event(column_string(scan, COL_EVENT));
	feed->columns = event_columns(feed->event, feed->binary_hashes);
	feed->filter = filter_compile(feed->event, addresses, column_copy(scan, COL_MATCHING));
	feed->factory_column = column_is_null(scan, COL_FACTORY_PLACE)
							   ? NO_COLUMN
							   : (int) column_int64(scan, COL_FACTORY_PLACE) - 1;
	if (feed->factory_column != NO_COLUMN)
		feed->filter.addresses = addresses_create();
	MemoryContextDelete(scratch);
}

/* Those that are not stopped, oldest first. Without definitions it is quick. */
List *
feeds_read(int64 chain_id, bool with_definitions)
{
	List *feeds = NIL;
	StoreScan scan;

	scan_begin(&scan, FEED_BY_CHAIN, LATEST);
	scan_where(&scan, 1, BTEqualStrategyNumber, chain_id);
	while (scan_next(&scan, ForwardScanDirection))
	{
		Feed *feed = palloc0(sizeof(Feed));

		feed->table = placement_of(column_int64(&scan, COL_GUARD_ID));
		if (column_bool(&scan, COL_STOPPED) || feed->table.loader_id == NO_LOADER)
			continue;
		feed->start_height = column_int64(&scan, COL_START_HEIGHT);
		feed->factory = placement_of(column_int64(&scan, COL_FACTORY_ID));
		if (with_definitions)
			read_definition(feed, &scan);
		feeds = lappend(feeds, feed);
	}
	scan_end(&scan);
	return feeds;
}

static bool
same_placement(Placement one, Placement other)
{
	return one.guard_id == other.guard_id && one.relid == other.relid &&
		   one.loader_id == other.loader_id;
}

/* Whether feeds that were read earlier are still the chain's. */
bool
feeds_are_current(List *feeds, int64 chain_id)
{
	List *current = feeds_read(chain_id, false);

	if (list_length(current) != list_length(feeds))
		return false;
	for (int i = 0; i < list_length(feeds); i++)
	{
		const Feed *was = list_nth(feeds, i);
		const Feed *is = list_nth(current, i);

		if (!same_placement(was->table, is->table) ||
			!same_placement(was->factory, is->factory) ||
			was->start_height != is->start_height)
			return false;
	}
	return true;
}

bool
chain_can_load_events(const FollowSettings *settings)
{
	return settings != NULL && strcmp(settings->protocol, "evm") == 0;
}
