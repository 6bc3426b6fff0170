/*
 * endpoint.c
 *	  How a chain is followed, and the endpoints that serve it.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/endpoint.h"
#include "catalog/local.h"

/* The columns of reorg_guard.follower. */
enum
{
	COL_CHAIN_ID,
	COL_REVISION,
	COL_FIRST_REVISION,
	COL_PROTOCOL,
	COL_START_HEIGHT,
	COL_POLL,
	COL_TIMEOUT,
	COL_PATIENCE,
	COL_BATCH_SIZE,
	COL_QUORUM,
	COL_USE_FINALITY,
	COL_CHECK_PARENTS,
	COL_PASSED,
	COL_BACKFILLED,
	COL_NETWORK,
	COL_GENESIS_KEY,
	COL_PROOF,
	COL_RECEIPTS_FROM,
	COL_HASHES_FROM,
	COL_SOUND_BLOOMS
};

/* The columns of reorg_guard.endpoint. */
enum
{
	ENDPOINT_CHAIN_ID,
	ENDPOINT_ID,
	ENDPOINT_NAME,
	ENDPOINT_URL,
	ENDPOINT_HAS_HEADERS,
	ENDPOINT_COOKIE_FILE,
	ENDPOINT_CA_FILE,
	ENDPOINT_TIMEOUT,
	ENDPOINT_BATCH_SIZE,
	ENDPOINT_TROUBLE,
	ENDPOINT_TROUBLE_HEIGHT,
	ENDPOINT_TROUBLE_SINCE,
	ENDPOINT_LAST_ERROR,
	ENDPOINT_URL_FILE,
	ENDPOINT_MAX_RATE,
	ENDPOINT_CAUGHT_AT
};

static int64
column_milliseconds(const StoreScan *scan, int column)
{
	Interval *interval = DatumGetIntervalP(column_datum(scan, column));
	int64 days = interval->day + (int64) interval->month * DAYS_PER_MONTH;

	return interval->time / 1000 + days * SECS_PER_DAY * 1000;
}

static int64
column_height(const StoreScan *scan, int column, int64 if_null)
{
	return column_is_null(scan, column) ? if_null : column_int64(scan, column);
}

static void
read_secrets(Endpoint *endpoint, bool has_headers, Snapshot snapshot)
{
	char *lines = local_text("headers", endpoint->id, snapshot);

	if (endpoint->url == NULL)
		endpoint->url = local_text("url", endpoint->id, snapshot);
	endpoint->lacks_secrets = (has_headers && lines == NULL) ||
							  (endpoint->url == NULL && endpoint->url_file == NULL);
	while (lines != NULL)
		endpoint->headers = lappend(endpoint->headers, strsep(&lines, "\n"));
}

static Endpoint *
endpoint_from_row(const StoreScan *scan, const StoreScan *follower)
{
	Endpoint *endpoint = palloc(sizeof(Endpoint));

	*endpoint = (Endpoint){
		.id = column_int64(scan, ENDPOINT_ID),
		.name = column_string(scan, ENDPOINT_NAME),
		.url = column_string(scan, ENDPOINT_URL),
		.url_file = column_string(scan, ENDPOINT_URL_FILE),
		.cookie_file = column_string(scan, ENDPOINT_COOKIE_FILE),
		.ca_file = column_string(scan, ENDPOINT_CA_FILE),
		.timeout_ms = (long) (column_is_null(scan, ENDPOINT_TIMEOUT)
								  ? column_milliseconds(follower, COL_TIMEOUT)
								  : column_milliseconds(scan, ENDPOINT_TIMEOUT)),
		.batch_size = DatumGetInt32(column_is_null(scan, ENDPOINT_BATCH_SIZE)
										? column_datum(follower, COL_BATCH_SIZE)
										: column_datum(scan, ENDPOINT_BATCH_SIZE)),
		.max_rate = column_is_null(scan, ENDPOINT_MAX_RATE)
						? 0
						: DatumGetFloat8(column_datum(scan, ENDPOINT_MAX_RATE)),
		.caught_at = column_height(scan, ENDPOINT_CAUGHT_AT, NO_HEIGHT),
	};
	read_secrets(endpoint, column_bool(scan, ENDPOINT_HAS_HEADERS), scan->snapshot);
	return endpoint;
}

static List *
read_endpoints(const StoreScan *follower)
{
	List *endpoints = NIL;
	StoreScan scan;

	scan_begin(&scan, ENDPOINT_BY_CHAIN, follower->snapshot);
	scan_where(&scan, 1, BTEqualStrategyNumber, column_int64(follower, COL_CHAIN_ID));
	while (scan_next(&scan, ForwardScanDirection))
	{
		Endpoint *endpoint = endpoint_from_row(&scan, follower);

		endpoints = strcmp(endpoint->name, "main") == 0 ? lcons(endpoint, endpoints)
														: lappend(endpoints, endpoint);
	}
	scan_end(&scan);
	return endpoints;
}

static bool
find_follower(StoreScan *scan, int64 chain_id)
{
	scan_begin(scan, FOLLOWER_BY_CHAIN, LATEST);
	scan_where(scan, 1, BTEqualStrategyNumber, chain_id);
	return scan_next(scan, ForwardScanDirection);
}

/* -1 if the chain is not followed. */
int64
follow_revision(int64 chain_id)
{
	StoreScan scan;
	int64 revision =
		find_follower(&scan, chain_id) ? column_int64(&scan, COL_REVISION) : -1;

	scan_end(&scan);
	return revision;
}

Int64List
followed_chains(void)
{
	Int64List ids = {0};
	StoreScan scan;

	scan_begin(&scan, FOLLOWER_BY_CHAIN, LATEST);
	while (scan_next(&scan, ForwardScanDirection))
		int64s_append(&ids, column_int64(&scan, COL_CHAIN_ID));
	scan_end(&scan);
	return ids;
}

static FollowSettings *
settings_from_row(const StoreScan *scan)
{
	FollowSettings *settings = palloc(sizeof(FollowSettings));
	const char *proof = column_string(scan, COL_PROOF);

	*settings = (FollowSettings){
		.chain_id = column_int64(scan, COL_CHAIN_ID),
		.revision = column_int64(scan, COL_REVISION),
		.first_revision = column_int64(scan, COL_FIRST_REVISION),
		.protocol = column_string(scan, COL_PROTOCOL),
		.start_height = column_int64(scan, COL_START_HEIGHT),
		.polls_by_pace = column_is_null(scan, COL_POLL),
		.poll_ms = column_is_null(scan, COL_POLL) ? RESTING_POLL_MS
												  : column_milliseconds(scan, COL_POLL),
		.patience_ms = column_milliseconds(scan, COL_PATIENCE),
		.quorum = DatumGetInt32(column_datum(scan, COL_QUORUM)),
		.use_finality = column_bool(scan, COL_USE_FINALITY),
		.check_parents = column_bool(scan, COL_CHECK_PARENTS),
		.passed = int64s_from_array(column_datum(scan, COL_PASSED)),
		.endpoints = read_endpoints(scan),
		.backfilled = column_bool(scan, COL_BACKFILLED),
		.network = column_string(scan, COL_NETWORK),
		.genesis_key = column_copy(scan, COL_GENESIS_KEY),
		.proof = strcmp(proof, "all") == 0	  ? PROOF_ALL
				 : strcmp(proof, "none") == 0 ? PROOF_NONE
											  : PROOF_RECENT,
		.precedent = {column_height(scan, COL_RECEIPTS_FROM, MAX_HEIGHT),
					  column_height(scan, COL_HASHES_FROM, MAX_HEIGHT),
					  DatumGetInt32(column_datum(scan, COL_SOUND_BLOOMS))},
	};
	return settings;
}

/* NULL if the chain is not followed. */
FollowSettings *
follow_settings(int64 chain_id)
{
	StoreScan scan;
	FollowSettings *settings =
		find_follower(&scan, chain_id) ? settings_from_row(&scan) : NULL;

	scan_end(&scan);
	return settings;
}
