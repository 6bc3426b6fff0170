/*
 * transaction.h
 *	  The transactions of background workers and procedures.
 */
#ifndef REORG_BASE_TRANSACTION_H
#define REORG_BASE_TRANSACTION_H

extern void transaction_begin(const char *activity);
extern void transaction_commit(void);
extern void transaction_roll_back(void);
extern void procedure_commit(void);
extern void procedure_roll_back(void);

#endif
