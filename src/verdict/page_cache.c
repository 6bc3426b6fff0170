/*
 * page_cache.c
 *	  A direct-mapped cache of what a reader knows about runs of heights.
 */
#include "postgres.h"

#include "verdict/page_cache.h"

#define FIRST_SLOTS 8

PageCache
page_cache_make(MemoryContext context, Size page_size)
{
	return (PageCache){context, page_size, FIRST_SLOTS,
					   MemoryContextAllocZero(context, FIRST_SLOTS * sizeof(CachedPage *))};
}

/* Grow to "nslots" if this page would otherwise push another out. */
void
page_cache_make_room(PageCache *cache, int64 number, int nslots)
{
	CachedPage **slots;

	if (cache->nslots >= nslots || cache->slots[number & (cache->nslots - 1)] == NULL)
		return;
	slots = MemoryContextAllocZero(cache->context, nslots * sizeof(CachedPage *));
	for (int i = 0; i < cache->nslots; i++)
		if (cache->slots[i] != NULL && cache->slots[i]->number != NO_PAGE)
			slots[cache->slots[i]->number & (nslots - 1)] = cache->slots[i];
	cache->slots = slots;
	cache->nslots = nslots;
}

/*
 * The memory for a page: zeroed if new, or as the page that it replaces left it.
 * The caller sets its number once it is filled, so that an error leaves none half made.
 */
void *
page_cache_claim(PageCache *cache, int64 number)
{
	CachedPage **slot = &cache->slots[number & (cache->nslots - 1)];

	if (*slot == NULL)
		*slot = MemoryContextAllocZero(cache->context, cache->page_size);
	(*slot)->number = NO_PAGE;
	return *slot;
}
