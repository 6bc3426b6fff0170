/*
 * attempt.h
 *	  Do something that may fail, in a subtransaction.
 */
#ifndef REORG_BASE_ATTEMPT_H
#define REORG_BASE_ATTEMPT_H

extern ErrorData *attempt(void (*action)(void *arg), void *arg);
extern void run_and_unlock(void (*action)(void *arg), void *arg);

#endif
