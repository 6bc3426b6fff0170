/*
 * memo.h
 *	  Answers that depend only on how tables are defined, kept until any definition changes.
 */
#ifndef REORG_BASE_MEMO_H
#define REORG_BASE_MEMO_H

#include "nodes/nodes.h"

/* Gives a Node, a List or NULL. */
typedef void *(*Question)(const void *subject);

extern void memo_init(void);
extern void *memo_ask(Question question, int64 key, const void *subject);

#endif
