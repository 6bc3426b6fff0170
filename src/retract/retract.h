/*
 * retract.h
 *	  Move rows from one guarded table to the archive.
 */
#ifndef REORG_RETRACT_RETRACT_H
#define REORG_RETRACT_RETRACT_H

#include "retract/archive.h"
#include "verdict/survey.h"

/* Rows of a block that never won are kept until they are this deep. */
#define SWEEP_DEPTH 256

/* The rows of one block, as the table spells it. */
typedef struct DoomedBlock
{
	int64 height;
	Spelling spelling;
	bool misplaced;
	struct DoomedBlock *same_height;
	char bytes[FLEXIBLE_ARRAY_MEMBER]; /* of the spelling */
} DoomedBlock;

typedef struct Doomed
{
	List *blocks;	   /* DoomedBlock, ascending */
	Int64List heights; /* ascending and distinct */
	bool has_hashless;
	bool has_strays; /* some are of blocks that were never canonical */
	bool spared_any; /* other rows were seen */
	bool mixed;		 /* they may be of more than one branch */
} Doomed;

typedef bool (*Chooser)(const RowGroup *group, const void *arg);

extern bool has_no_hash(const RowGroup *group, const void *arg);
extern Doomed find_doomed(const Guard *guard, Heights heights, Chooser choose,
						  const void *arg);
extern void retract_doomed(const Guard *guard, Doomed doomed, const Occasion *occasion);
extern void note_swept(const Guard *guard, Doomed doomed);
extern void remember_doomed(const Guard *guard, Doomed doomed, const Reorg *reorg);
extern int64 retract_heights(const Guard *guard, int64 from, int64 to,
							 const Occasion *occasion);

#endif
