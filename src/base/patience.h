/*
 * patience.h
 *	  How long a statement on a user's table may keep us waiting.
 */
#ifndef REORG_BASE_PATIENCE_H
#define REORG_BASE_PATIENCE_H

/* The values of the setting reorg_guard.patience, which is for our own use. */
typedef enum Patience
{
	PATIENCE_UNLIMITED, /* a user asked for this work, and has their own timeouts */
	PATIENCE_GROWING,	/* work that must get done in the end, however slow the table */
	PATIENCE_FIXED		/* a look that can be done without */
} Patience;

extern int table_timeout;

extern void patience_init(void);
extern bool is_impatient(void);
extern void run_within_patience(Oid relid, void (*statement)(void *arg), void *arg);

#endif
