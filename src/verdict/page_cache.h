/*
 * page_cache.h
 *	  A direct-mapped cache of what a reader knows about runs of heights.
 *
 * It starts small, since most queries read a few heights or read them in order.
 */
#ifndef REORG_VERDICT_PAGE_CACHE_H
#define REORG_VERDICT_PAGE_CACHE_H

#define NO_PAGE INT64CONST(-1)

/* The first member of each kind of page. */
typedef struct CachedPage
{
	int64 number;
} CachedPage;

typedef struct PageCache
{
	MemoryContext context;
	Size page_size;
	int nslots; /* a power of two */
	CachedPage **slots;
} PageCache;

extern PageCache page_cache_make(MemoryContext context, Size page_size);
extern void page_cache_make_room(PageCache *cache, int64 number, int nslots);
extern void *page_cache_claim(PageCache *cache, int64 number);

/* NULL if it is not cached. */
static inline void *
page_cache_find(const PageCache *cache, int64 number)
{
	CachedPage *page = cache->slots[number & (cache->nslots - 1)];

	return likely(page != NULL && page->number == number) ? page : NULL;
}

#endif
