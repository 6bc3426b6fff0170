/*
 * key_filter.h
 *	  Which keys a batch may have changed.
 */
#ifndef REORG_STATE_KEY_FILTER_H
#define REORG_STATE_KEY_FILTER_H

#include "common/hashfn.h"

#include "base/store.h"
#include "state/key.h"

/* With these, one batch in 1,700 is read for a key that it lacks. */
#define FILTER_BYTES_PER_KEY 2
#define FILTER_PROBES 8

/* The columns of reorg_guard.undo_filter. */
enum
{
	FILTER_GUARD_ID,
	FILTER_BATCH_ID,
	FILTER_SCHEME,
	FILTER_BITS
};

extern void filter_note(int64 guard_id, int64 batch_id, const StateKey *key,
						const Datum *values);
extern void filters_store(void);
extern void filters_forget(void);

/* Filters are stored, so this must not change unless their scheme does. */
static inline uint32
filter_bit(const bytea *filter, uint32 hash, int probe)
{
	uint64 nbits = (uint64) (VARSIZE(filter) - VARHDRSZ) * BITS_PER_BYTE;

	return (uint32) ((murmurhash32(hash + (uint32) probe) * nbits) >> 32);
}

/* With no filter, any key may be there. */
static inline bool
filter_may_have(const bytea *filter, uint32 hash)
{
	for (int probe = 0; filter != NULL && probe < FILTER_PROBES; probe++)
	{
		uint32 bit = filter_bit(filter, hash, probe);

		if (!(VARDATA(filter)[bit / BITS_PER_BYTE] & (1 << bit % BITS_PER_BYTE)))
			return false;
	}
	return true;
}

#endif
