/*
 * endpoint.h
 *	  How a chain is followed, and the endpoints that serve it.
 */
#ifndef REORG_CATALOG_ENDPOINT_H
#define REORG_CATALOG_ENDPOINT_H

#include "nodes/pg_list.h"

#include "base/int64_list.h"
#include "base/store.h"

/* With the rare polls that ask for more than the head, this is a call in two seconds. */
#define RESTING_POLL_MS 2100

typedef enum Proof
{
	PROOF_NONE,
	PROOF_RECENT,
	PROOF_ALL
} Proof;

/* What a chain's blocks have shown of its rules. Each height is MAX_HEIGHT until then. */
typedef struct Precedent
{
	int64 receipts_from; /* the lowest block whose receipts have matched its root */
	int64 hashes_from;	 /* the lowest header that has reproduced its hash */
	int sound_blooms;	 /* how many had all their block's logs; -1 if one did not */
} Precedent;

typedef struct Endpoint
{
	int64 id;
	char *name;
	char *url; /* NULL if it is in url_file */
	char *url_file;
	bool lacks_secrets; /* it came with a dump, which has none */
	List *headers;		/* "Name: value" */
	char *cookie_file;
	char *ca_file;
	long timeout_ms;
	int batch_size;
	double max_rate; /* calls a second; 0 for any */
	int64 caught_at; /* the block about which it was wrong; NO_HEIGHT if it is trusted */
} Endpoint;

typedef struct FollowSettings
{
	int64 chain_id;
	int64 revision;		  /* new with each change of these, or of an endpoint */
	int64 first_revision; /* new with each reorg_follow() */
	char *protocol;
	int64 start_height;
	bool polls_by_pace;
	int64 poll_ms; /* by the pace, it is that of a chain at rest */
	int64 patience_ms;
	int quorum;
	bool use_finality;
	bool check_parents;
	Proof proof;
	Int64List passed; /* heights at which an admin lets lineage break */
	List *endpoints;  /* in order of preference */

	/* The worker writes these. */
	bool backfilled;
	char *network;
	bytea *genesis_key;
	Precedent precedent;
} FollowSettings;

extern int64 follow_revision(int64 chain_id);
extern Int64List followed_chains(void);
extern FollowSettings *follow_settings(int64 chain_id);

#endif
