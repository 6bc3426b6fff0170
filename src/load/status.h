/*
 * status.h
 *	  Why a job does not get on, as health and reorg_event_tables tell it.
 */
#ifndef REORG_LOAD_STATUS_H
#define REORG_LOAD_STATUS_H

#include "datatype/timestamp.h"

#include "dataset/triggers.h"

#define STATUS_BYTES 1000

/* schema/health/events.sql chooses its advice by these. */
typedef enum Cause
{
	CAUSE_NONE,
	CAUSE_UNKNOWN, /* whatever an earlier process may have stored */
	CAUSE_NODE,
	CAUSE_DISPROVED,
	CAUSE_CONFLICT, /* the node has another block than the recorded one */
	CAUSE_NO_STATE, /* of contracts, at that block */
	CAUSE_ERROR,
	CAUSE_OUT_OF_ORDER, /* it would have to change a state table that is further on */
	CAUSE_SLOW_WRITE,
	CAUSE_LOSING_GROUND
} Cause;

typedef struct Status
{
	Cause cause;
	char *text;
	Culprit culprit;
	int64 grace_ms;
	int64 height; /* it holds until the job's cursor has passed this */
	bool is_unsaved;
} Status;

/* Whether a job falls ever further behind. All zeros at first. */
typedef struct Ground
{
	TimestampTz since; /* this period began */
	int64 least_behind;
	int64 least_before; /* in the period before */
	int losses;			/* periods in a row */
} Ground;

extern void status_set(Status *status, Cause cause, const char *text, int64 grace_ms);
extern void status_clear(Status *status);
extern void status_save(Status *status, int64 loader_id, const char *loader,
						int64 reload_id);
extern void status_note_distance(Status *status, Ground *ground, int64 behind,
								 int64 patience_ms);

static inline bool
is_about_a_node(Cause cause)
{
	return cause >= CAUSE_NODE && cause <= CAUSE_NO_STATE;
}

#endif
