/*
 * header.c
 *	  The recorded headers of a chain: lookups and single-row changes.
 *
 * A canonical header with a parent_height is linked: no canonical block lies
 * between the two heights. Below any other header there is a gap.
 */
#include "postgres.h"

#include "storage/bufmgr.h"
#include "utils/builtins.h"

#include "catalog/header.h"
#include "proof/commitment.h"

#define TIP_HINTS 16

/* What a header takes in an index by height, with its share of the free space. */
#define INDEX_ENTRY_BYTES 32

/* The columns of reorg_guard.header. */
enum
{
	COL_CHAIN_ID,
	COL_HEIGHT,
	COL_PARENT_HEIGHT,
	COL_SEEN_AT,
	COL_BLOCK_TIME,
	COL_STATUS,
	COL_RELEASED,
	COL_KEY,
	COL_PARENT_KEY,
	COL_HASH,
	COL_PARENT_HASH,
	COL_WORK,
	COL_ARRIVAL,
	COL_WAITING_COUNT,
	COL_REORG_ID,
	COL_PEAK_TIP,
	COL_PRIOR_KEY
};

Header *
header_make(int64 height, BlockHash hash, BlockHash parent)
{
	Header *header = palloc0(sizeof(Header));

	header->height = height;
	header->hash = hash;
	header->parent = hash_or_absent(parent);
	header->parent_height = NO_HEIGHT;
	header->arrival = -1;
	header->waiting_count = -1;
	header->reorg_id = NO_REORG;
	header->peak_tip = NO_HEIGHT;
	return header;
}

static BlockHash
hash_copy(BlockHash hash)
{
	if (hash.key == NULL)
		return hash;
	return (BlockHash){key_copy(hash.key, CurrentMemoryContext), pstrdup(hash.text)};
}

Header *
header_copy(const Header *header)
{
	Header *copy;

	if (header == NULL)
		return NULL;
	copy = palloc(sizeof(Header));
	*copy = *header;
	copy->hash = hash_copy(header->hash);
	copy->parent = hash_copy(header->parent);
	if (header->work != NULL)
		copy->work = DatumGetNumericCopy(NumericGetDatum(header->work));
	if (header->commitment != NULL)
		copy->commitment =
			memcpy(palloc(sizeof(Commitment)), header->commitment, sizeof(Commitment));
	return copy;
}

/* For loops over long branches. Only for headers that were read from lineage, or copied. */
void
header_free(Header *header)
{
	void *parts[] = {header->hash.key,
					 header->hash.text,
					 header->parent.key,
					 header->parent.text,
					 header->work,
					 header->commitment,
					 header};

	for (size_t i = 0; i < lengthof(parts); i++)
		if (parts[i] != NULL)
			pfree(parts[i]);
}

Numeric
header_work(const Header *header)
{
	return header->work ? header->work : int64_to_numeric(1);
}

int64
scanned_height(const StoreScan *scan)
{
	return column_int64(scan, COL_HEIGHT);
}

int64
scanned_parent_height(const StoreScan *scan)
{
	return column_int64(scan, COL_PARENT_HEIGHT);
}

/* It may have a short header, and lasts only as long as the row. */
const bytea *
scanned_key(const StoreScan *scan)
{
	return DatumGetByteaPP(column_datum(scan, COL_KEY));
}

bool
scanned_released(const StoreScan *scan)
{
	return column_bool(scan, COL_RELEASED);
}

static Header *
header_from_row(const StoreScan *scan)
{
	Header *header = palloc0(sizeof(Header));

	header->tid = scan->slot->tts_tid;
	header->status = DatumGetChar(column_datum(scan, COL_STATUS));
	header->height = scanned_height(scan);
	header->hash = (BlockHash){column_copy(scan, COL_KEY), column_string(scan, COL_HASH)};
	header->parent = (BlockHash){column_copy(scan, COL_PARENT_KEY),
								 column_string(scan, COL_PARENT_HASH)};
	header->parent_height = scanned_parent_height(scan);
	header->work = column_copy(scan, COL_WORK);
	header->has_time = !column_is_null(scan, COL_BLOCK_TIME);
	header->time = DatumGetTimestampTz(column_datum(scan, COL_BLOCK_TIME));
	header->released = scanned_released(scan);
	header->arrival = column_int64(scan, COL_ARRIVAL);
	header->waiting_count = column_int64(scan, COL_WAITING_COUNT);
	header->reorg_id = column_int64(scan, COL_REORG_ID);
	header->peak_tip = column_int64(scan, COL_PEAK_TIP);
	return header;
}

static void
scan_chain(StoreScan *scan, const Chain *chain, StoreObject index)
{
	scan_begin(scan, index, chain->snapshot);
	scan_where(scan, 1, BTEqualStrategyNumber, chain->id);
}

void
lineage_scan(StoreScan *scan, const Chain *chain, StoreObject index, int64 from, int64 to)
{
	if (index == HEADER_CANONICAL && chain->held != NULL)
		to = Min(to, chain->held->tip_ceiling);

	scan_chain(scan, chain, index);
	scan_where(scan, 2, BTGreaterEqualStrategyNumber, from);
	scan_where(scan, 2, BTLessEqualStrategyNumber, to);
}

Header *
lineage_next(StoreScan *scan, ScanDirection direction)
{
	return scan_next(scan, direction) ? header_from_row(scan) : NULL;
}

static Header *
first_and_end(StoreScan *scan, ScanDirection direction)
{
	Header *header = lineage_next(scan, direction);

	scan_end(scan);
	return header;
}

Header *
header_by_key(const Chain *chain, const bytea *key)
{
	StoreScan scan;

	if (key == NULL)
		return NULL;
	scan_chain(&scan, chain, HEADER_BY_KEY);
	scan_where_key(&scan, 2, key);
	return first_and_end(&scan, ForwardScanDirection);
}

/* NULL if that version of the row has been replaced. */
Header *
header_by_tid(const Chain *chain, ItemPointer tid)
{
	StoreScan scan;
	Header *header;

	scan_begin(&scan, HEADER_BY_KEY, chain->snapshot);
	header = scan_fetch(&scan, tid) ? header_from_row(&scan) : NULL;
	scan_end(&scan);
	return header;
}

static Header *
canonical_within(const Chain *chain, int64 from, int64 to, ScanDirection direction)
{
	StoreScan scan;

	lineage_scan(&scan, chain, HEADER_CANONICAL, from, to);
	return first_and_end(&scan, direction);
}

Header *
canonical_at(const Chain *chain, int64 height)
{
	return canonical_within(chain, height, height, ForwardScanDirection);
}

Header *
canonical_at_or_below(const Chain *chain, int64 height)
{
	return canonical_within(chain, 0, height, BackwardScanDirection);
}

Header *
canonical_at_or_above(const Chain *chain, int64 height)
{
	return canonical_within(chain, height, MAX_HEIGHT, ForwardScanDirection);
}

/*
 * A scan copies every match on its first index page, so start from where the tip
 * last was. A wrong hint only costs a second scan.
 */
static bool
scan_to_tip(StoreScan *scan, const Chain *chain)
{
	static int64 hints[TIP_HINTS];
	int64 *hint = &hints[chain->id % TIP_HINTS];

	for (;;)
	{
		lineage_scan(scan, chain, HEADER_CANONICAL, *hint, MAX_HEIGHT);
		if (scan_next(scan, BackwardScanDirection))
		{
			*hint = scanned_height(scan);
			return true;
		}
		if (*hint == 0)
			return false;
		scan_end(scan);
		*hint = 0;
	}
}

Header *
canonical_tip(const Chain *chain)
{
	StoreScan scan;
	Header *tip = scan_to_tip(&scan, chain) ? header_from_row(&scan) : NULL;

	scan_end(&scan);
	if (chain->held != NULL)
		chain->held->tip_ceiling = tip ? tip->height : NO_HEIGHT;
	return tip;
}

int64
tip_height(const Chain *chain)
{
	StoreScan scan;
	int64 height = scan_to_tip(&scan, chain) ? scanned_height(&scan) : NO_HEIGHT;

	scan_end(&scan);
	return height;
}

/* Of all chains together. It needs no statistics. */
int64
canonical_headers_estimate(void)
{
	Relation index = index_open(store_oid(HEADER_CANONICAL), AccessShareLock);
	int64 pages = RelationGetNumberOfBlocks(index);

	index_close(index, NoLock);
	return pages * (BLCKSZ / INDEX_ENTRY_BYTES);
}

/* The lowest header from this height up that the given reorg removed. */
Header *
superseded_at_or_above(const Chain *chain, int64 height, int64 reorg_id)
{
	StoreScan scan;
	Header *header = NULL;

	lineage_scan(&scan, chain, HEADER_RIVAL, height, MAX_HEIGHT);
	while (header == NULL && scan_next(&scan, ForwardScanDirection))
		if (column_int64(&scan, COL_REORG_ID) == reorg_id)
			header = header_from_row(&scan);
	scan_end(&scan);
	return header;
}

Header *
newest_waiting(const Chain *chain)
{
	StoreScan scan;

	scan_chain(&scan, chain, HEADER_WAITING);
	return first_and_end(&scan, BackwardScanDirection);
}

/* Is any header at these heights off the canonical chain? */
bool
has_rivals(const Chain *chain, int64 from, int64 to)
{
	StoreScan scan;

	lineage_scan(&scan, chain, HEADER_RIVAL, from, to);
	return first_and_end(&scan, ForwardScanDirection) != NULL;
}

bool
has_rival_child(const Chain *chain, const Header *parent)
{
	StoreScan scan;

	scan_chain(&scan, chain, HEADER_CHILD);
	scan_where_key(&scan, 2, parent->hash.key);
	return first_and_end(&scan, ForwardScanDirection) != NULL;
}

/* Headers off the canonical chain that name this parent, and are higher than it. */
List *
rival_children(const Chain *chain, const Header *parent)
{
	StoreScan scan;
	List *children = NIL;

	scan_chain(&scan, chain, HEADER_CHILD);
	scan_where_key(&scan, 2, parent->hash.key);
	while (scan_next(&scan, ForwardScanDirection))
		if (scanned_height(&scan) > parent->height)
			children = lappend(children, header_from_row(&scan));
	scan_end(&scan);
	return children;
}

/* Do parent links lead from a canonical header at "high" down to one at "low"? */
bool
links_join(const Chain *chain, int64 low, int64 high)
{
	StoreScan scan;
	int64 expected = high;

	lineage_scan(&scan, chain, HEADER_CANONICAL, low + 1, high);
	while (scan_next(&scan, BackwardScanDirection) && scanned_height(&scan) == expected)
		expected = scanned_parent_height(&scan);
	scan_end(&scan);
	return expected == low && low != NO_HEIGHT;
}

static int64
count_waiting(const Chain *chain)
{
	StoreScan scan;
	int64 count = 0;

	scan_chain(&scan, chain, HEADER_WAITING);
	while (scan_next(&scan, ForwardScanDirection))
		count++;
	scan_end(&scan);
	return count;
}

/*
 * Counting for every header would be quadratic. The newest one carries an upper
 * bound, and we count only when that bound reaches the limit.
 */
static void
join_waiting(const Chain *chain, Header *header)
{
	Header *newest = newest_waiting(chain);
	int64 count = newest ? newest->waiting_count : 0;

	if (header->status != STATUS_WAITING)
	{
		if (count >= MAX_WAITING_HEADERS)
			count = count_waiting(chain);
		count++;
	}
	header->arrival = store_nextval(ARRIVAL_SEQUENCE);
	header->waiting_count = count;
}

static void
raise_ceiling(const Chain *chain, const Header *header)
{
	chain->held->tip_ceiling = Max(chain->held->tip_ceiling, header->height);
}

static void
write_header(StoreWriter *writer, const Chain *chain, Header *header, HeaderStatus status)
{
	StoreRow row = {0};

	if (status == STATUS_WAITING)
		join_waiting(chain, header);
	else if (status == STATUS_CANONICAL)
		raise_ceiling(chain, header);
	header->status = status;

	row_set_int64(&row, COL_CHAIN_ID, chain->id);
	row_set_int64(&row, COL_HEIGHT, header->height);
	row_set_optional(&row, COL_PARENT_HEIGHT, header->parent_height);
	row_set(&row, COL_SEEN_AT, TimestampTzGetDatum(GetCurrentTimestamp()));
	if (header->has_time)
		row_set(&row, COL_BLOCK_TIME, TimestampTzGetDatum(header->time));
	row_set(&row, COL_STATUS, CharGetDatum(status));
	row_set(&row, COL_RELEASED, BoolGetDatum(header->released));
	row_set_pointer(&row, COL_KEY, header->hash.key);
	row_set_pointer(&row, COL_PARENT_KEY, header->parent.key);
	row_set_string(&row, COL_HASH, header->hash.text);
	row_set_string(&row, COL_PARENT_HASH, header->parent.text);
	row_set_pointer(&row, COL_WORK, header->work);
	row_set_optional(&row, COL_ARRIVAL, header->arrival);
	row_set_optional(&row, COL_WAITING_COUNT, header->waiting_count);
	row_set_optional(&row, COL_REORG_ID, header->reorg_id);
	row_set_optional(&row, COL_PEAK_TIP, header->peak_tip);
	header->tid = writer_insert(writer, &row);
}

void
header_insert(const Chain *chain, Header *header, HeaderStatus status)
{
	StoreWriter *writer = writer_open(HEADER_TABLE);

	write_header(writer, chain, header, status);
	writer_close(writer);
}

/* Insert headers that are linked to one another and to the tip. */
void
headers_append(const Chain *chain, int64 tip, List *headers)
{
	StoreWriter *writer = writer_open(HEADER_TABLE);
	ListCell *cell;

	foreach (cell, headers)
	{
		Header *header = lfirst(cell);

		header->parent_height = tip;
		write_header(writer, chain, header, STATUS_CANONICAL);
		tip = header->height;
	}
	writer_close(writer);
}

static void
update_header(Header *header, const StoreRow *row)
{
	header->tid = store_update(HEADER_TABLE, &header->tid, row);
}

void
header_fill_parent(Header *header, BlockHash parent)
{
	StoreRow row = {0};

	header->parent = parent;
	row_set_pointer(&row, COL_PARENT_KEY, parent.key);
	row_set_string(&row, COL_PARENT_HASH, parent.text);
	update_header(header, &row);
}

void
header_link(Header *header, int64 parent_height)
{
	StoreRow row = {0};

	header->parent_height = parent_height;
	row_set_int64(&row, COL_PARENT_HEIGHT, parent_height);
	update_header(header, &row);
}

/* Make a waiting header the most recently sent one. */
void
header_touch(const Chain *chain, Header *header)
{
	StoreRow row = {0};

	join_waiting(chain, header);
	row_set_int64(&row, COL_ARRIVAL, header->arrival);
	row_set_int64(&row, COL_WAITING_COUNT, header->waiting_count);
	update_header(header, &row);
}

void
header_set_peak(Header *header, int64 peak_tip)
{
	StoreRow row = {0};

	header->peak_tip = peak_tip;
	row_set_int64(&row, COL_PEAK_TIP, peak_tip);
	update_header(header, &row);
}

static void
write_status(StoreWriter *writer, Header *header, HeaderStatus status, StoreRow *row)
{
	header->status = status;
	row_set(row, COL_STATUS, CharGetDatum(status));
	row_set_optional(row, COL_ARRIVAL, -1);
	row_set_optional(row, COL_WAITING_COUNT, -1);
	header->tid = writer_update(writer, &header->tid, row);
}

/* The caller sets parent_height and released first. */
void
header_promote(StoreWriter *writer, const Chain *chain, Header *header)
{
	StoreRow row = {0};

	raise_ceiling(chain, header);
	row_set_optional(&row, COL_PARENT_HEIGHT, header->parent_height);
	row_set(&row, COL_RELEASED, BoolGetDatum(header->released));
	row_set_optional(&row, COL_PEAK_TIP, NO_HEIGHT);
	write_status(writer, header, STATUS_CANONICAL, &row);
}

void
header_set_aside(StoreWriter *writer, Header *header)
{
	StoreRow row = {0};

	write_status(writer, header, STATUS_SIDE, &row);
}

/* The caller sets released, reorg_id and peak_tip first. */
void
header_supersede(StoreWriter *writer, Header *header, const bytea *prior_key)
{
	StoreRow row = {0};

	row_set(&row, COL_RELEASED, BoolGetDatum(header->released));
	row_set_int64(&row, COL_REORG_ID, header->reorg_id);
	row_set_int64(&row, COL_PEAK_TIP, header->peak_tip);
	row_set_pointer(&row, COL_PRIOR_KEY, prior_key);
	write_status(writer, header, STATUS_SUPERSEDED, &row);
}
