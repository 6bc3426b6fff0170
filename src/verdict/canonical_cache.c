/*
 * canonical_cache.c
 *	  What the canonical chain has at each height, cached for one reader.
 *
 * A reader that goes through heights in order gets them in growing runs, and
 * keeps a few pages. One that jumps about gets single heights until it has asked
 * for many, and then an index of all the headers in its range.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "base/hash_key.h"
#include "verdict/canonical_cache.h"
#include "verdict/page_cache.h"

#define PAGE_HEIGHTS 256

/* An index is loaded after one jump for so many headers. Each costs as much as 25 do. */
#define HEADERS_PER_JUMP 128
#define FEWEST_JUMPS 256

/* An index reaches past the jumps so far by this part of their range. */
#define MARGIN_DIVISOR 16

/* A 32-byte hash's key fits. */
#define SHORT_KEY_BYTES (KEY_OVERHEAD + 32)

typedef struct Entry
{
	uint16 key_length; /* 0 if there is no header */
	bool loaded : 1;
	bool skipped : 1;
	bool released : 1;
	char key[SHORT_KEY_BYTES]; /* or the key's offset in long_keys */
} Entry;

typedef struct CanonicalPage
{
	CachedPage cached;
	StringInfoData long_keys;
	Entry entries[PAGE_HEIGHTS];
} CanonicalPage;

struct CanonicalCache
{
	const Chain *chain;
	int64 tip;
	PageCache pages;
	int64 run_from; /* the heights loaded last */
	int64 run_to;

	int64 jumps; /* since the last index: loads that did not follow on from the last */
	int64 lowest_jump;
	int64 highest_jump;
	int64 all_headers; /* an estimate, or 0 until it is needed */
	CanonicalIndex *index;
	int64 indexed_width;
};

CanonicalCache *
canonical_cache_create(const Chain *chain, int64 tip)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard canonical blocks", ALLOCSET_DEFAULT_SIZES);
	CanonicalCache *self = MemoryContextAlloc(context, sizeof(CanonicalCache));

	*self = (CanonicalCache){chain, tip, page_cache_make(context, sizeof(CanonicalPage)),
							 .lowest_jump = MAX_HEIGHT};
	return self;
}

void
canonical_cache_free(CanonicalCache *self)
{
	MemoryContextDelete(self->pages.context);
}

static void
note_jump(CanonicalCache *self, int64 height)
{
	self->lowest_jump = Min(self->lowest_jump, height);
	self->highest_jump = Max(self->highest_jump, height);
	self->jumps++;
}

/* Has a reader that jumps about asked for so many heights that it will want them all? */
static bool
jumps_are_dense(CanonicalCache *self)
{
	if (self->jumps < FEWEST_JUMPS ||
		(self->index != NULL && canonical_index_is_full(self->index)))
		return false;
	if (self->all_headers == 0)
		self->all_headers = canonical_headers_estimate();
	return self->jumps * HEADERS_PER_JUMP >
		   Min(self->highest_jump - self->lowest_jump, self->all_headers);
}

/* For a reader that moves on, each index is at least twice as wide as the last. */
static void
load_index(CanonicalCache *self)
{
	MemoryContext caller = MemoryContextSwitchTo(self->pages.context);
	int64 margin =
		Max((self->highest_jump - self->lowest_jump) / MARGIN_DIVISOR, self->indexed_width);
	int64 from = self->lowest_jump - Min(margin, self->lowest_jump);
	int64 to = self->highest_jump + Min(margin, self->tip - self->highest_jump);

	if (self->index != NULL)
		canonical_index_free(self->index);
	self->index = NULL; /* in case of an error */
	self->index = canonical_index_load(self->chain, from, to, self->tip);
	self->indexed_width = to - from;
	self->jumps = 0;
	MemoryContextSwitchTo(caller);
}

/* Choose the heights to load along with this one, all on its page. */
static void
plan_run(CanonicalCache *self, int64 height)
{
	int64 first = height - height % PAGE_HEIGHTS;
	int64 length = 2 * (self->run_to - self->run_from + 1);
	int64 below = 0;
	int64 above = 0;

	if (height > self->run_to && height <= self->run_to + length)
		above = length - 1;
	else if (height < self->run_from && height >= self->run_from - length)
		below = length - 1;
	else
		note_jump(self, height);
	self->run_from = Max(height - below, first);
	self->run_to = Min(height + above, Min(first + PAGE_HEIGHTS - 1, self->tip));
}

static CanonicalPage *
empty_page(CanonicalCache *self, int64 number)
{
	CanonicalPage *page = page_cache_claim(&self->pages, number);

	page->long_keys.len = 0;
	memset(page->entries, 0, sizeof(page->entries));
	page->cached.number = number;
	return page;
}

static void
keep_key(const CanonicalCache *self, CanonicalPage *page, Entry *entry, const bytea *key)
{
	entry->key_length = VARSIZE_ANY_EXHDR(key);
	if (entry->key_length <= SHORT_KEY_BYTES)
	{
		memcpy(entry->key, VARDATA_ANY(key), entry->key_length);
		return;
	}
	if (page->long_keys.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(self->pages.context);

		initStringInfo(&page->long_keys);
		MemoryContextSwitchTo(caller);
	}
	memcpy(entry->key, &page->long_keys.len, sizeof(int));
	appendBinaryStringInfo(&page->long_keys, VARDATA_ANY(key), entry->key_length);
}

static bool
has_key(const CanonicalPage *page, const Entry *entry, const bytea *key)
{
	int offset;

	if (key == NULL || VARSIZE(key) - VARHDRSZ != entry->key_length)
		return false;
	if (entry->key_length <= SHORT_KEY_BYTES)
		return memcmp(VARDATA(key), entry->key, entry->key_length) == 0;
	memcpy(&offset, entry->key, sizeof(int));
	return memcmp(VARDATA(key), page->long_keys.data + offset, entry->key_length) == 0;
}

/* Fill the run from "height" with the headers up to "limit". Returns where it stopped. */
static int64
fill_entries(const CanonicalCache *self, CanonicalPage *page, int64 height, int64 limit)
{
	StoreScan scan;

	lineage_scan(&scan, self->chain, HEADER_CANONICAL, height, limit);
	while (height <= self->run_to && scan_next(&scan, ForwardScanDirection))
	{
		int64 recorded = scanned_height(&scan);
		int64 parent = scanned_parent_height(&scan);

		for (; height <= Min(recorded, self->run_to); height++)
		{
			Entry *entry = &page->entries[height % PAGE_HEIGHTS];

			if (entry->loaded)
				continue;
			if (height == recorded)
				keep_key(self, page, entry, scanned_key(&scan));
			entry->released = height == recorded && scanned_released(&scan);
			entry->skipped = height < recorded && parent != NO_HEIGHT && parent < height;
			entry->loaded = true;
		}
	}
	scan_end(&scan);
	return height;
}

static pg_noinline CanonicalPage *
load_run(CanonicalCache *self, CanonicalPage *page, int64 height)
{
	plan_run(self, height);
	if (page == NULL)
		page = empty_page(self, height / PAGE_HEIGHTS);

	/*
	 * The header above a stretch with none says whether it is skipped or a gap. It
	 * gets its own scan, since one with no near limit copies a whole index page.
	 */
	height = fill_entries(self, page, self->run_from, self->run_to);
	if (height <= self->run_to)
		fill_entries(self, page, height, self->tip);

	if (jumps_are_dense(self))
		load_index(self);
	return page;
}

/* NULL unless the reader jumps about, and has an index with this height. */
const CanonicalIndex *
canonical_index_at(const CanonicalCache *self, int64 height)
{
	return self->index != NULL && canonical_index_covers(self->index, height) ? self->index
																			  : NULL;
}

/* The key may be NULL. */
CanonicalBlock
canonical_block_at(CanonicalCache *self, int64 height, const bytea *key)
{
	CanonicalPage *page;
	const Entry *entry;

	if (height > self->tip)
		return (CanonicalBlock){0};
	if (canonical_index_at(self, height) != NULL)
		return canonical_index_find(self->index, height, key);

	page = page_cache_find(&self->pages, height / PAGE_HEIGHTS);
	if (page == NULL || !page->entries[height % PAGE_HEIGHTS].loaded)
		page = load_run(self, page, height);
	entry = &page->entries[height % PAGE_HEIGHTS];
	return (CanonicalBlock){entry->key_length > 0, has_key(page, entry, key),
							entry->released, entry->skipped};
}
