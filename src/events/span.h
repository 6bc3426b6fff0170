/*
 * span.h
 *	  How many blocks to ask for at once.
 */
#ifndef REORG_EVENTS_SPAN_H
#define REORG_EVENTS_SPAN_H

typedef struct Span
{
	int64 blocks;  /* for the next request */
	int64 served;  /* the most that were, or 0 */
	int64 refused; /* the fewest that were, or 0 */
	int successes; /* since the last refusal */
	int patience;
} Span;

extern Span span_begin(void);
extern void span_served(Span *span, int64 blocks, size_t bytes);
extern void span_refused(Span *span, int64 blocks);

#endif
