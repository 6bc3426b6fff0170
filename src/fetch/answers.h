/*
 * answers.h
 *	  Read the answers to a fetch's round, and tell those that cannot be believed.
 */
#ifndef REORG_FETCH_ANSWERS_H
#define REORG_FETCH_ANSWERS_H

#include "fetch/fetch.h"

#define OTHER_BLOCK "the node gave logs of another block than the recorded one"

/* A node that has never given receipts is taken to have none after this many failures. */
#define RECEIPT_TRIES 3

typedef enum Question
{
	ASKS_LOGS,
	ASKS_NO_LOGS,  /* to hear how the node says that there are none */
	ASKS_OLD_HASH, /* to hear if it takes a block's hash in a filter */
	ASKS_END,
	ASKS_RECEIPTS,
	ASKS_TIME
} Question;

/* What one call was for. */
typedef struct Purpose
{
	Question question;
	int64 height; /* NO_HEIGHT if it asks for the logs of a range */
	Block *block; /* whose receipts or time */
} Purpose;

extern void fetch_fail(Fetch *fetch, FetchFailure failure, const char *why);
extern void take_answers(Fetch *fetch);

#endif
