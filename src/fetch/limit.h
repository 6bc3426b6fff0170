/*
 * limit.h
 *	  An endpoint's limit on some size, learned by trying.
 */
#ifndef REORG_FETCH_LIMIT_H
#define REORG_FETCH_LIMIT_H

#define NO_LIMIT PG_INT64_MAX

/* All zeros at first. */
typedef struct SizeLimit
{
	int64 served;  /* the most that was, or 0 */
	int64 refused; /* the least that was, or 0 */
	int successes; /* since the last refusal */
	int doublings; /* of the successes after which a refused size is tried again */
} SizeLimit;

extern int64 limit_allows(const SizeLimit *limit, bool may_probe);
extern void limit_served(SizeLimit *limit, int64 size);
extern void limit_refused(SizeLimit *limit, int64 size);

#endif
