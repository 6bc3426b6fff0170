/*
 * exam.h
 *	  Find out which logs one block really has.
 */
#ifndef REORG_FETCH_EXAM_H
#define REORG_FETCH_EXAM_H

#include "fetch/rules.h"
#include "fetch/source.h"

#define OTHER_BRANCH "the node is on another branch than the recorded chain"

/* What it asks for next. */
typedef enum Stage
{
	STAGE_HEADER,
	STAGE_IDLE, /* it has its header, and no more is wanted so far */
	STAGE_RECEIPTS,
	STAGE_LIST,			 /* the header again, for the hashes of its transactions */
	STAGE_FIRST_RECEIPT, /* since asking for hundreds in vain is dear */
	STAGE_EACH_RECEIPT,
	STAGE_ALL_LOGS,
	STAGE_DONE
} Stage;

typedef enum Finding
{
	FOUND_NOTHING,
	FOUND_NO_BLOCK, /* the chain skips this height */
	FOUND_PROVED,
	FOUND_UNPROVABLE,
	FOUND_MISMATCH,	   /* on a chain where no block has matched yet */
	FOUND_NO_RECEIPTS, /* it has whatever logs the node gave to a filter for all */
	FOUND_LACKING,	   /* the header has logs, and the node has nothing of them */
	FOUND_DISPROVED
} Finding;

typedef struct Exam
{
	int64 height;
	Stage stage;
	Stage after_header;
	Header *header;
	Commitment commitment;
	uint8 (*transactions)[ABI_WORD]; /* NULL unless the header was fetched for it */

	Finding finding;
	const char *why; /* it has no receipts, or is disproved */
	List *logs;
	bool has_outsiders; /* logs that no root covers */
	bool lacks_method;
	bool is_of_other_branch; /* the node's block there is not the recorded one */

	int wanted;			 /* parts */
	bool keeps_receipts; /* since they may come to be */
	Contents contents;
	const char *trace_failure; /* in the form that was asked for first */
	bool lacks_nested_traces;

	/* The fetch's to use. */
	bool is_ruled_out; /* by its bloom */
	bool is_opinion;   /* on what eth_getLogs said */
	bool is_judged;
	bool is_used;
} Exam;

extern Exam *exam_create(int64 height, Header *header);
extern void exam_set_commitment(Exam *exam, Rules *rules);
extern void exam_do_without_commitment(Exam *exam);
extern void exam_begin(Exam *exam, const Source *source, bool insists);
extern bool exam_is_asking(const Exam *exam);
extern bool exam_shows_logs(const Exam *exam);
extern int exam_weight(const Exam *exam);
extern List *exam_add_block_call(const Exam *exam, List *calls);
extern const char *exam_take_contents(Exam *exam, const RpcCall *call, Rules *rules);
extern List *exam_calls(const Exam *exam);
extern const char *exam_take(Exam *exam, List *calls, Rules *rules, Source *source);

#endif
