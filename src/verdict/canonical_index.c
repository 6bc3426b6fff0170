/*
 * canonical_index.c
 *	  The canonical headers of a wide range of heights, for a reader that jumps about in it.
 *
 * The headers are in one sorted array, so the heights between them take no room. The range
 * is cut into equal buckets, and a search starts where even spacing would put its height.
 *
 * Such a reader mostly waits for memory, so an entry has a fingerprint in place of its key.
 * A right row always matches. A wrong one does so once in 2^61 times, and the seed is
 * random so that nobody can make a block that will.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "verdict/canonical_index.h"

/* 128 MB, and eight times as many as a chain keeps by default. */
#define MAX_ENTRIES (8 * 1024 * 1024)

#define ENTRIES_PER_BUCKET 16
#define NEAR_STEPS 2
#define FINGERPRINT_BITS 61

typedef struct Entry
{
	int64 height;
	uint64 fingerprint : FINGERPRINT_BITS;
	uint64 recorded : 1; /* if not, it only marks where a link begins */
	uint64 released : 1;
	uint64 skips : 1; /* a link passes over the heights down to the previous entry */
} Entry;

struct CanonicalIndex
{
	int64 from;
	int64 to;
	uint64 seed;
	Entry *entries;
	int count;
	int shift;	  /* a bucket has 2^shift heights */
	int *buckets; /* the first entry at or above each one's start */
};

static inline uint64
fingerprint(const CanonicalIndex *self, const bytea *key)
{
	return hash_bytes_extended((const unsigned char *) VARDATA_ANY(key),
							   (int) VARSIZE_ANY_EXHDR(key), self->seed) >>
		   (64 - FINGERPRINT_BITS);
}

/* A header may take two entries. */
bool
canonical_index_is_full(const CanonicalIndex *self)
{
	return self->count > MAX_ENTRIES - 2;
}

static void
add_header(CanonicalIndex *self, const StoreScan *scan)
{
	int64 parent = scanned_parent_height(scan);

	if (parent > self->to)
		self->entries[self->count++] = (Entry){parent};
	self->to = scanned_height(scan);
	self->entries[self->count++] =
		(Entry){self->to, fingerprint(self, scanned_key(scan)), true,
				scanned_released(scan), parent != NO_HEIGHT};
}

static void
fill_buckets(CanonicalIndex *self)
{
	int64 width = Max(self->to - self->from, 0);
	int entry = 0;
	int last;

	while (width >> self->shift > self->count / ENTRIES_PER_BUCKET)
		self->shift++;
	last = (int) (width >> self->shift);
	self->buckets = palloc((last + 2) * sizeof(int));
	for (int bucket = 0; bucket <= last + 1; bucket++)
	{
		while (entry < self->count - 1 &&
			   (self->entries[entry].height - self->from) >> self->shift < bucket)
			entry++;
		self->buckets[bucket] = entry;
	}
}

/* It ends at the first header at or above "to", or sooner if it is full. */
CanonicalIndex *
canonical_index_load(const Chain *chain, int64 from, int64 to, int64 tip)
{
	CanonicalIndex *self = palloc(sizeof(CanonicalIndex));
	StoreScan scan;

	/* Pages that are never touched take no memory. */
	*self = (CanonicalIndex){
		from, from - 1, .entries = palloc(Min(to - from + 2, MAX_ENTRIES) * sizeof(Entry))};
	if (!pg_strong_random(&self->seed, sizeof(self->seed)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate a random seed")));

	lineage_scan(&scan, chain, HEADER_CANONICAL, from, tip);
	while (self->to < to && !canonical_index_is_full(self) &&
		   scan_next(&scan, ForwardScanDirection))
		add_header(self, &scan);
	scan_end(&scan);
	fill_buckets(self);
	return self;
}

void
canonical_index_free(CanonicalIndex *self)
{
	pfree(self->entries);
	pfree(self->buckets);
	pfree(self);
}

bool
canonical_index_covers(const CanonicalIndex *self, int64 height)
{
	return height >= self->from && height <= self->to;
}

/* The first entry at or above the height is from "low" to "high". Returns the likeliest. */
static inline int
guess_entry(const CanonicalIndex *self, int64 height, int *low, int *high)
{
	uint64 offset = height - self->from;
	uint64 bucket = offset >> self->shift;
	uint64 within = offset - (bucket << self->shift);

	*low = self->buckets[bucket];
	*high = self->buckets[bucket + 1];

	/* For a very wide bucket this wraps around, and is merely a poor guess. */
	return *low + (int) (within * (uint64) (*high - *low) >> self->shift);
}

void
canonical_index_prefetch(const CanonicalIndex *self, int64 height)
{
	int low;
	int high;
	int guess = guess_entry(self, height, &low, &high);

	__builtin_prefetch(&self->entries[Max(guess - NEAR_STEPS, 0)]);
	__builtin_prefetch(&self->entries[Min(guess + 1, high)]);
}

static inline const Entry *
entry_at_or_above(const CanonicalIndex *self, int64 height)
{
	int low;
	int high;
	int at = guess_entry(self, height, &low, &high);

	/* The guess is seldom off by more than this, and a step takes no branch. */
	for (int step = 0; step < NEAR_STEPS; step++)
		at += (self->entries[at].height < height) -
			  ((at > low) & (self->entries[at].height > height));

	while (self->entries[at].height != height && low < high)
	{
		if (self->entries[at].height < height)
			low = at + 1;
		else
			high = at;
		at = (low + high) / 2;
	}
	return &self->entries[at];
}

/* The index must cover the height. The key may be NULL. */
CanonicalBlock
canonical_index_find(const CanonicalIndex *self, int64 height, const bytea *key)
{
	uint64 wanted = key != NULL ? fingerprint(self, key) : 0;
	const Entry *entry = entry_at_or_above(self, height);

	if (entry->height != height || !entry->recorded)
		return (CanonicalBlock){.skipped = entry->skips};
	return (CanonicalBlock){true, key != NULL && entry->fingerprint == wanted,
							entry->released};
}
