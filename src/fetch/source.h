/*
 * source.h
 *	  An endpoint that blocks are fetched from, and what has been learned of it.
 */
#ifndef REORG_FETCH_SOURCE_H
#define REORG_FETCH_SOURCE_H

#include "fetch/limit.h"
#include "node/back_off.h"
#include "node/rpc.h"

#define FAILURE_BYTES 400
#define MOST_SOURCES 16 /* as reorg_guard.max_endpoints() */

/* How many requests it is given at once. */
typedef struct Window
{
	int size;
	bool was_full;			 /* since the trial began */
	TimestampTz trial_began; /* 0 if none has */
	int trial_requests;
	double
		rate_before; /* of requests at half this size, or 0 unless this size is on trial */
	int trials_to_skip;
} Window;

typedef struct Source
{
	MemoryContext context;
	RpcEndpoint *node;
	int place; /* in order of preference */
	List *idle_clients;
	int requests; /* under way */
	int paused;	  /* throttled, and waiting to be sent again */
	int probes;	  /* fetches that ask for more than it has served */
	Window window;
	double seconds; /* that a request has lately taken */

	/* In one call for logs. */
	SizeLimit blocks;
	SizeLimit logs;
	SizeLimit addresses;
	int most_logs; /* an answer with fewer was not cut short at a fixed number */

	/* Its habits. */
	bool takes_any_address;
	bool gives_empty_list;
	bool gives_null_for_none;
	bool nests_traces;
	TimestampTz refuses_hashes_until;

	/* Its receipts. */
	bool gives_receipts;
	int receipt_failures; /* in a row */
	TimestampTz failing_since;
	BackOff without_receipts;	/* none are asked for */
	int64 keeps_from;			/* it has pruned those of lower blocks, */
	TimestampTz keeps_found_at; /* as of this time */

	BackOff back_off; /* it is not asked */
	BackOff avoided;  /* it is asked only if no other can be */
	char failure[FAILURE_BYTES];
} Source;

typedef enum Availability
{
	SOURCE_LACKING,	   /* none is on the recorded chain, and has that height */
	SOURCE_BACKED_OFF, /* all such have failed, or asked us to wait */
	SOURCE_BUSY,
	SOURCE_FREE
} Availability;

/* "excluded" has a bit for each place. */
typedef struct SourceWish
{
	int64 height;
	uint32 excluded;
	bool is_urgent; /* it need not wait for room, and goes to the preferred source */
} SourceWish;

extern List *sources_open(const FollowSettings *settings);
extern int64 sources_height(List *sources);
extern Availability sources_choose(List *sources, SourceWish wish, Source **chosen);
extern char *sources_failures(List *sources);
extern bool source_is_trusted(const Source *source);
extern int64 source_height(const Source *source);
extern void source_note_receipts(Source *source);
extern bool source_gives_up_receipts(Source *source, bool lacks_method);
extern bool source_may_resume(const Source *source);
extern RpcClient *source_lend_client(Source *source);
extern void source_take_back(Source *source, RpcClient *client);
extern void source_note_answer(Source *source, TimestampTz asked_at);
extern void source_note_throttled(Source *source, const RpcClient *client);
extern void source_note_failure(Source *source, const char *why);
extern void source_avoid(Source *source, TimestampTz asked_at);

#endif
