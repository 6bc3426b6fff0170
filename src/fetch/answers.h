/*
 * answers.h
 *	  Read the answers to a fetch's round, and tell those that cannot be believed.
 */
#ifndef REORG_FETCH_ANSWERS_H
#define REORG_FETCH_ANSWERS_H

#include "fetch/fetch.h"

#define OTHER_BLOCK "the node gave logs of another block than the recorded one"

typedef enum Question
{
	ASKS_LOGS,
	ASKS_NO_LOGS,  /* to hear how the node says that there are none */
	ASKS_OLD_HASH, /* to hear if it takes a block's hash in a filter */
	ASKS_END,
	ASKS_EXAM,
	ASKS_TIME,
	ASKS_CONTENTS,
	ASKS_FLAT_TRACES,
	ASKS_NESTED_TRACES,
	ASKS_READING,
	ASKS_BITCOIN_HASH,
	ASKS_BITCOIN_BLOCK
} Question;

/* What one call was for. */
typedef struct Purpose
{
	Question question;
	int64 height;		 /* NO_HEIGHT if it asks for the logs of a range */
	FetchedBlock *block; /* whose time */
	Exam *exam;
	List *calls; /* all of that exam's, if this is the last */
	Reading *reading;
} Purpose;

extern void add_purpose(Fetch *fetch, Purpose purpose);
extern void fetch_fail(Fetch *fetch, FetchFailure failure, const char *why);
extern void fetch_fail_on_conflict(Fetch *fetch, const char *why);
extern void take_answers(Fetch *fetch);
extern bool take_lack_of_receipts(Fetch *fetch);

#endif
