/*
 * places.c
 *	  The distinct places of a statement's rows, in bounded memory.
 *
 * They are added in any order, and read back once, by ascending height. Beyond work_mem the
 * sort goes to files, which belong to the subtransaction and so outlive any one query.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "watch/places.h"

typedef enum HashForm
{
	NO_HASH,
	TEXT_HASH,
	BINARY_HASH
} HashForm;

/* The height, in an order of bytes that sorts, and the form of the hash that follows. */
#define PREFIX_BYTES (sizeof(uint64) + 1)

static bytea *
pack(Place place)
{
	bytea *packed = palloc(VARHDRSZ + PREFIX_BYTES + place.hash.length);
	uint64 height = pg_hton64((uint64) place.height);
	HashForm form = place.hash.data == NULL ? NO_HASH
					: place.hash.binary		? BINARY_HASH
											: TEXT_HASH;

	SET_VARSIZE(packed, VARHDRSZ + PREFIX_BYTES + place.hash.length);
	memcpy(VARDATA(packed), &height, sizeof(height));
	VARDATA(packed)[sizeof(height)] = (char) form;
	if (form != NO_HASH)
		memcpy(VARDATA(packed) + PREFIX_BYTES, place.hash.data, place.hash.length);
	return packed;
}

static Place
unpack(Datum packed)
{
	const char *bytes = VARDATA(DatumGetPointer(packed));
	HashForm form = (HashForm) bytes[sizeof(uint64)];
	uint64 height;

	memcpy(&height, bytes, sizeof(height));
	return (Place){(int64) pg_ntoh64(height),
				   {form == NO_HASH ? NULL : bytes + PREFIX_BYTES,
					(int) (VARSIZE(DatumGetPointer(packed)) - VARHDRSZ - PREFIX_BYTES),
					form == BINARY_HASH}};
}

/* In the set's context. */
static void
sort_last(PlaceSet *set, bool is_complete)
{
	ResourceOwner caller = CurrentResourceOwner;

	CurrentResourceOwner = CurTransactionResourceOwner;
	if (set->earlier == NULL)
		set->earlier = tuplesort_begin_datum(
			BYTEAOID, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr, InvalidOid,
			false, work_mem, NULL, 0);
	if (set->last_rows > 0)
	{
		bytea *packed = pack(set->last);

		tuplesort_putdatum(set->earlier, PointerGetDatum(packed), false);
		pfree(packed);
	}
	if (is_complete)
		tuplesort_performsort(set->earlier);
	CurrentResourceOwner = caller;
	set->last_rows = 0;
	set->is_sorted = is_complete;
}

/* The slow half of places_add(). */
void
places_add_new(PlaceSet *set, Place place)
{
	MemoryContext caller = MemoryContextSwitchTo(set->context);

	Assert(!set->is_sorted && place.height >= 0 && place.height != UNUSABLE_HEIGHT);
	if (set->last_rows > 0)
		sort_last(set, false);
	if (set->last_bytes.data == NULL)
		initStringInfo(&set->last_bytes);
	resetStringInfo(&set->last_bytes);
	set->last = place;
	set->last_rows = 1;
	if (place.hash.data != NULL)
	{
		appendBinaryStringInfo(&set->last_bytes, place.hash.data, place.hash.length);
		set->last.hash.data = set->last_bytes.data;
	}
	MemoryContextSwitchTo(caller);
}

/* Forget the row that was added last. Its place is valid until another is added. */
Place
places_take_back(PlaceSet *set)
{
	Assert(set->last_rows > 0 && !set->is_sorted);
	set->last_rows--;
	return set->last;
}

static bool
next_sorted(PlaceSet *set, Place *place)
{
	Datum next;
	bool isnull;

	if (!set->is_sorted)
		sort_last(set, true);
	while (next_sorted_datum(set->earlier, &next, &isnull))
	{
		bool is_new =
			set->current == 0 || !places_equal(unpack(set->current), unpack(next));

		CHECK_FOR_INTERRUPTS();
		if (set->current != 0)
			pfree(DatumGetPointer(set->current));
		set->current = next;
		*place = unpack(next);
		if (is_new)
			return true;
	}
	return false;
}

/* The place is valid until the next call. */
bool
places_next(PlaceSet *set, Place *place)
{
	MemoryContext caller = MemoryContextSwitchTo(set->context);
	bool found = set->last_rows > 0;

	*place = set->last;
	if (set->earlier != NULL)
		found = next_sorted(set, place);
	set->last_rows = 0;
	MemoryContextSwitchTo(caller);
	return found;
}

/* Close its files. Its memory goes with its context. */
void
places_end(PlaceSet *set)
{
	if (set->earlier != NULL)
		tuplesort_end(set->earlier);
	*set = (PlaceSet){.context = set->context};
}
