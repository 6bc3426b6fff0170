/*
 * job.h
 *	  A walk up the chain: a loader with its event tables, or the reload of one table.
 */
#ifndef REORG_LOAD_JOB_H
#define REORG_LOAD_JOB_H

#include "catalog/loader.h"
#include "dataset/table.h"
#include "fetch/shape.h"
#include "load/status.h"

#define MOST_RANGES_OF_JOB 128
#define MOST_BLOCKS_WRITTEN (INT64CONST(1) << 40)

/* As in the column reloading.purpose. */
typedef enum ReloadPurpose
{
	RELOAD_ASKED,
	RELOAD_PROOF,
	RELOAD_RECHECK,
	RELOAD_HISTORY
} ReloadPurpose;

/* An endpoint that was wrong about history. */
typedef struct Catch
{
	Source *source; /* NULL if there is none */
	int64 height;
	char why[FAILURE_BYTES];
} Catch;

/* Of the ranges of history that one job has had from one source. */
typedef struct Sampled
{
	int ranges;
	int tries; /* for a sample that tells anything */
} Sampled;

/* Of a job's tables that have watch lists. See entries.c. */
typedef struct Lists
{
	Int64List guards;
	bool are_checked;  /* their triggers, since the tables last changed */
	bool have_changed; /* so they are to be taken before anything more is done */
	TimestampTz next_take;
	int64 restarted_at; /* its position, when changes last made it drop ranges */
	TimestampTz taken_at;
	TimestampTz waiting_since; /* some entries have had no reload of their history; or 0 */
	List *foreseen;
	bool has_wrong_foresight;
} Lists;

/* All that one process loads of one chain. */
typedef struct Loading
{
	MemoryContext context;
	int64 chain_id;
	FollowSettings *settings;
	List *sources;
	List *jobs;
	List *ranges;

	Rules rules;
	Catch caught;
	Fetch *trial; /* of a source that is not trusted */
	TimestampTz loaded_at;
	TimestampTz next_trial;
	int next_place;					/* of the source whose turn it is for one */
	int clean_trials[MOST_SOURCES]; /* in a row */
	TimestampTz proofs_planned_at;
	int64 newest_proof; /* the id of that reload */

	int64 tip;
	int64 reorg_id;			   /* the last that was taken into account */
	TimestampTz new_jobs_wait; /* until then, for others that may be added with them */
	int parties;			   /* how many there have been */
	BackOff party_back_off;
	struct Job *working; /* whose work is under way, and so to blame for an error */
} Loading;

typedef struct Job
{
	MemoryContext context;
	Loading *loading;
	int64 loader_id;
	char *loader;
	int64 reload_id;
	ReloadPurpose purpose;
	List *tables;
	bool has_state;
	bool discovers; /* what it needs of blocks, in what it has got of them */
	bool has_outer_factory;
	bool has_logs;
	bool walks_blocks; /* it needs something of every one */
	Lists lists;
	char *partner;	   /* the loader that it is to join, or NULL */
	Int64List joiners; /* the loaders that are to join it */

	/* Of its loader, when that was last read. */
	TransactionId version;
	int64 held_from;
	bool is_unheld; /* no stopped table holds it. Stopping one makes the job anew */

	/* Heights, from low to high. */
	int64 position; /* what it has to write next; NO_HEIGHT until it is read */
	int64 cursor;	/* from the position to here there is nothing to write */
	List *ranges;	/* ascending, from the cursor on; there may be gaps between them */
	int64 ceiling;	/* the highest that it may load, whatever the tip */
	bool is_fresh;	/* it has written nothing since its position was found */
	TimestampTz advanced_at;

	/* Fetching. */
	Yield yield;
	TimestampTz created_at;
	TimestampTz set_out_at; /* it began, or got over a failure; 0 until it first asks */
	TimestampTz asked_at;
	TimestampTz waiting_since; /* for any endpoint to be able to serve it; or 0 */
	struct Range *mark;		   /* the header that will let it commit up to its cursor */
	uint32 refused_by;		   /* a bit for each source that would not serve its cursor */
	int64 stuck_at;			   /* a higher block that failed, and waits for the cursor */
	int most_ranges;
	int party; /* only jobs of one party share a range */
	BackOff back_off;
	bool is_broken; /* even looking at it fails, so that waits too */
	Sampled sampled[MOST_SOURCES];
	Int64List
		suspects; /* heights whose rows a reload would change, on a node's bare word */

	/* Writing. */
	Standard standard; /* which its tables have, from where it began */
	uint32 served_by;  /* a bit for each source that they know of */
	struct Range *writing;
	int64 most_blocks; /* in one transaction */
	int doublings;	   /* of the time that one may take */
	int slow_writes;   /* in a row */
	int quick_writes;
	bool is_slow; /* it should have a process of its own */

	Status status;
	Ground ground;
} Job;

extern void job_restart(Job *job, int64 cursor);
extern void job_note_reorg(Job *job, int64 fork);
extern bool job_survey(Job *job, const Chain *chain, const Loader *loader);
extern bool job_depends_on_others(const Job *job);
extern bool job_place_tables(const Job *job, const Chain *chain);
extern void job_pass(Job *job, int64 cursor);
extern void job_forget_trouble(Job *job);
extern void job_note_trouble(Job *job, Cause cause, const char *text, int64 grace_ms);
extern bool has_passed(TimestampTz since, int64 milliseconds);

/* The highest that it may load now. */
static inline int64
job_limit(const Job *job)
{
	return Min(job->ceiling, job->loading->tip);
}

#endif
