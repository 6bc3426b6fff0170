/*
 * commitment.c
 *	  What the newest headers commit to, so that none is fetched twice.
 *
 * The follower leaves these for the loader, in a ring of unlogged rows. Whatever is not
 * there is asked for again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "base/query.h"
#include "catalog/commitment.h"

#define SLOTS 256

static void
keep(const Chain *chain, const Header *header)
{
	bytea *bytes = (bytea *) cstring_to_text_with_len((const char *) header->commitment,
													  sizeof(Commitment));

	private_run("INSERT INTO reorg_guard.commitment SELECT $1, $2, $3, $4"
				" WHERE EXISTS (SELECT FROM reorg_guard.event_table WHERE chain_id = $1)"
				" ON CONFLICT (chain_id, slot) DO UPDATE SET (key, bytes) = ($3, $4)",
				SQL_ARGS(int64_arg(chain->id), int64_arg(header->height % SLOTS),
						 (SqlArg){BYTEAOID, PointerGetDatum(header->hash.key)},
						 (SqlArg){BYTEAOID, PointerGetDatum(bytes)}),
				NULL, NULL);
}

/* Of ascending headers. The caller holds the chain's lock. */
void
commitments_keep(const Chain *chain, List *headers)
{
	ListCell *cell;

	for_each_from(cell, headers, Max(list_length(headers) - SLOTS / 2, 0))
	{
		if (((Header *) lfirst(cell))->commitment != NULL)
			keep(chain, lfirst(cell));
	}
}

static void
take_bytes(TupleTableSlot *row, void *commitment)
{
	memcpy(commitment, VARDATA_ANY(DatumGetByteaPP(row->tts_values[0])),
		   sizeof(Commitment));
}

/* False if it is not there, or if another node may know more. */
bool
commitment_recall(const Chain *chain, const Header *header, Commitment *commitment)
{
	commitment->has_root = false;
	private_run("SELECT bytes FROM reorg_guard.commitment"
				" WHERE (chain_id, slot, key, length(bytes)) = ($1, $2, $3, $4)",
				SQL_ARGS(int64_arg(chain->id), int64_arg(header->height % SLOTS),
						 (SqlArg){BYTEAOID, PointerGetDatum(header->hash.key)},
						 int64_arg(sizeof(Commitment))),
				take_bytes, commitment);
	return commitment->has_root && commitment->transactions != LOST_TRANSACTION_LIST;
}
