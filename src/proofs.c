/*
 * proofs.c
 *	  What the canonical chain has at each height, cached for one reader.
 *
 * A reader that goes through heights in order gets them in growing runs, and
 * keeps a few pages. One that jumps about gets single heights until it has asked
 * for many, and keeps up to a million: as many as a chain does by default.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "page_cache.h"
#include "proofs.h"

#define PAGE_HEIGHTS 256
#define CACHED_PAGES 4096

/* A lookup costs about as much as reading this many more headers in a run. */
#define HEADERS_PER_JUMP 32

/* Small, so that a scan in random order finds them in the processor's cache. */
typedef struct Entry
{
	uint32 key_offset;
	uint16 key_length; /* 0 if there is no header */
	bool loaded : 1;
	bool skipped : 1;
	bool released : 1;
} Entry;

typedef struct ProofPage
{
	CachedPage cached;
	StringInfoData keys;
	Entry entries[PAGE_HEIGHTS];
} ProofPage;

struct Proofs
{
	const Chain *chain;
	int64 tip;
	PageCache pages;
	int64 run_from; /* the heights loaded last */
	int64 run_to;
	int64 jumps; /* loads that did not follow on from the last */
	int64 lowest_jump;
	int64 highest_jump;
};

Proofs *
proofs_create(const Chain *chain, int64 tip)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "reorg_guard proofs", ALLOCSET_DEFAULT_SIZES);
	Proofs *self = MemoryContextAlloc(context, sizeof(Proofs));

	*self = (Proofs){chain, tip, page_cache_make(context, sizeof(ProofPage))};
	return self;
}

void
proofs_free(Proofs *proofs)
{
	MemoryContextDelete(proofs->pages.context);
}

/* Has a reader that jumps about asked for so many heights that it will want them all? */
static bool
jumps_are_dense(Proofs *self, int64 height)
{
	int64 pages;

	self->lowest_jump = self->jumps == 0 ? height : Min(self->lowest_jump, height);
	self->highest_jump = Max(self->highest_jump, height);
	pages = self->highest_jump / PAGE_HEIGHTS - self->lowest_jump / PAGE_HEIGHTS + 1;
	return ++self->jumps > (pages + 1) * (PAGE_HEIGHTS / HEADERS_PER_JUMP) &&
		   pages <= CACHED_PAGES;
}

/* Choose the heights to load along with this one, all on its page. */
static void
plan_run(Proofs *self, int64 height)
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
	{
		if (page_cache_find(&self->pages, height / PAGE_HEIGHTS) == NULL)
			page_cache_make_room(&self->pages, height / PAGE_HEIGHTS, CACHED_PAGES);
		if (jumps_are_dense(self, height))
			below = above = PAGE_HEIGHTS;
	}
	self->run_from = Max(height - below, first);
	self->run_to = Min(height + above, Min(first + PAGE_HEIGHTS - 1, self->tip));
}

static ProofPage *
empty_page(Proofs *self, int64 number)
{
	ProofPage *page = page_cache_claim(&self->pages, number);
	MemoryContext caller = MemoryContextSwitchTo(self->pages.context);

	if (page->keys.data == NULL)
		initStringInfo(&page->keys);
	MemoryContextSwitchTo(caller);
	resetStringInfo(&page->keys);
	memset(page->entries, 0, sizeof(page->entries));
	page->cached.number = number;
	return page;
}

static Entry
entry_of_header(ProofPage *page, const StoreScan *scan)
{
	const bytea *key = scanned_key(scan);
	Entry entry = {page->keys.len, VARSIZE_ANY_EXHDR(key), .loaded = true,
				   .released = scanned_released(scan)};

	appendBinaryStringInfo(&page->keys, VARDATA_ANY(key), entry.key_length);
	return entry;
}

static pg_noinline ProofPage *
load_run(Proofs *self, ProofPage *page, int64 wanted)
{
	StoreScan scan;
	int64 height;

	plan_run(self, wanted);
	if (page == NULL)
		page = empty_page(self, wanted / PAGE_HEIGHTS);

	/* The header above a stretch with none says whether it is skipped or a gap. */
	height = self->run_from;
	lineage_scan(&scan, self->chain, HEADER_CANONICAL, height, self->tip);
	while (height <= self->run_to && scan_next(&scan, ForwardScanDirection))
	{
		int64 recorded = scanned_height(&scan);
		int64 parent = scanned_parent_height(&scan);

		for (; height <= Min(recorded, self->run_to); height++)
		{
			Entry *entry = &page->entries[height % PAGE_HEIGHTS];

			if (height < recorded)
				*entry = (Entry){.loaded = true,
								 .skipped = parent != NO_HEIGHT && parent < height};
			else if (!entry->loaded)
				*entry = entry_of_header(page, &scan);
		}
	}
	scan_end(&scan);
	return page;
}

Proof
proof_at(Proofs *proofs, int64 height)
{
	ProofPage *page;
	Entry entry;

	if (height > proofs->tip)
		return (Proof){0};
	page = page_cache_find(&proofs->pages, height / PAGE_HEIGHTS);
	if (page == NULL || !page->entries[height % PAGE_HEIGHTS].loaded)
		page = load_run(proofs, page, height);

	entry = page->entries[height % PAGE_HEIGHTS];
	return (Proof){entry.key_length > 0 ? page->keys.data + entry.key_offset : NULL,
				   entry.key_length, entry.skipped, entry.released};
}
