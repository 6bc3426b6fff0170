/*
 * subjects.h
 *	  Find what a table of calls is to ask about.
 */
#ifndef REORG_DATASET_SUBJECTS_H
#define REORG_DATASET_SUBJECTS_H

#include "dataset/table.h"

#define COLUMN_CONTRACT BLOCK_COLUMNS
#define FIRST_ARGUMENT (COLUMN_CONTRACT + 1)

typedef struct CallsState
{
	List *functions;
	AbiEvent arguments; /* of all functions, each once, laid out as those of one call */
	List *sources;		/* for each, the place of the source's column */
	List *contracts;	/* the places of those that name contracts */
	bool every_block;
	bool at_head;
} CallsState;

/* A subject at a block. It is among that block's notes. */
typedef struct Naming
{
	const EventTable *table;
	FetchedBlock *block;
	bool is_first;				   /* so it is to be a row */
	uint8 digest[KECCAK256_BYTES]; /* of the subject */
	List *readings;				   /* one for each function */

	/* A word for the contract, and one for each argument. */
	uint8 subject[FLEXIBLE_ARRAY_MEMBER];
} Naming;

extern List *first_namings(const EventTable *table, List *blocks, int64 from);
extern void fill_subject(const Naming *naming, bool binary, Datum *values, bool *isnull);
extern void remove_later_rows(const EventTable *table, Rows rows);

#endif
