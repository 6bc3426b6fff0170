/*
 * fetch.h
 *	  One range of blocks, and the rounds of calls that get what is needed of it.
 */
#ifndef REORG_FETCH_FETCH_H
#define REORG_FETCH_FETCH_H

#include "fetch/exam.h"
#include "fetch/needs.h"

typedef enum FetchFailure
{
	FETCH_SOUND,
	FETCH_UNANSWERED, /* the request failed, or every call in it */
	FETCH_THROTTLED,  /* the same, and surely not for what it asked */
	FETCH_REFUSED,	  /* a call for logs failed, and its witness did not */
	FETCH_TOO_LARGE,  /* for us */
	FETCH_UNABLE,	  /* its node lacks a part that only some tables need */
	FETCH_WRONG		  /* an answer cannot be believed */
} FetchFailure;

/* How a range is asked for. */
typedef struct Shape
{
	Merging merging;
	int64 blocks;
	int most_addresses; /* that one call may name */
	int addresses;		/* that one does */
	int64 logs;			/* expected in one answer */
	size_t bytes;		/* expected in all */
	bool is_growing;	/* the next may be larger, once this one is answered */
	bool is_probe;
} Shape;

/* How far its node is believed. */
typedef struct Method
{
	bool is_recent;
	bool by_blocks; /* each has an exam, and so its header is looked at */
	bool by_hash;	/* and logs are asked for by its hash */
	bool proves;	/* and first of all its receipts */
	bool is_owed;	/* it should prove, and for now cannot */
	bool samples;
	bool explains; /* if its node lacks a block, it finds out which others too */
} Method;

/* Of a block, once it is fetched. */
typedef enum Standard
{
	STANDARD_UNKNOWN,
	STANDARD_PROVED,
	STANDARD_CHECKED,
	STANDARD_OWED /* checked, and to be proved later */
} Standard;

typedef enum Sampling
{
	SAMPLING_NOT_BEGUN,
	SAMPLING_OLDEST,
	SAMPLING_SPREAD,
	SAMPLING_OVER
} Sampling;

/* For the lowest block of which a node has receipts. */
typedef struct Search
{
	int64 lacked; /* the block that called for it */
	int64 low;	  /* it has none here */
	int64 high;
	int64 middle;
	Exam *exam; /* at or just above the middle; NULL unless a search is under way */
	bool has_found;
} Search;

typedef struct Fetch
{
	MemoryContext context;
	int64 from;
	int64 to; /* it is lowered if an answer may have been cut short */
	List *needs;
	Source *source;
	Rules *rules;
	Method method;
	Shape shape;
	size_t most_bytes; /* in a round's replies; 0 for the most that we can take */

	/*
	 * The lowest recorded header at or above its end. A node that has this block is on the
	 * recorded chain up to there. Every request asks for it, as its witness.
	 */
	Header *anchor;
	Header *old_header; /* one that even a node that lags would know; may be NULL */
	bool wants_end;		/* even if it has no log */

	List *blocks; /* ascending; one that has nothing may be left out */
	Header *end;  /* no log that is needed lies above it. It may be unrecorded, or NULL */
	bool is_done;
	FetchFailure failure;
	const char *why;

	/* Proof and checks. */
	List *exams;		/* ascending */
	Int64List suspects; /* heights at which its answer contradicts stored rows */
	Sampling sampling;
	bool is_vouched; /* by a sample */
	Search search;
	int64 caught_at; /* where its node was wrong about history, or NO_HEIGHT */
	bool is_disproved;
	bool has_conflict; /* with a recorded header */
	bool lacks_state;  /* of contracts, at a block */
	bool lacks_witness;
	List *opinions; /* of the sources that have fetched it so far */

	/* What its answers were like. */
	int answers;
	int most_logs; /* in one */
	size_t bytes;
	bool has_asked_end;
	int halvings; /* of the readings in a round */

	/* The round under way, if it has a client. */
	MemoryContext round_context;
	RpcClient *client;
	List *purposes;
	TimestampTz asked_at;
	bool is_paused;

	/* Answers that mean something only once the node's habit is known. */
	bool has_null_answer;
	const char *refusal_by_hash;
} Fetch;

extern Fetch *fetch_create(MemoryContext parent, int64 from, int64 to);
extern void fetch_begin(Fetch *fetch, const Chain *chain);
extern void fetch_go_on(Fetch *fetch, const Chain *chain);
extern void fetch_again(Fetch *fetch, Source *source, const Chain *chain);
extern void fetch_forget_needs(Fetch *fetch, const void *owner);
extern void fetch_free(Fetch *fetch);

static inline int64
fetch_blocks(const Fetch *fetch)
{
	return fetch->to - fetch->from + 1;
}

#endif
