/*
 * maintain.h
 *	  One pass of upkeep over every chain, for the worker and the job.
 */
#ifndef REORG_WORKER_MAINTAIN_H
#define REORG_WORKER_MAINTAIN_H

extern void maintain(void (*between_steps)(void), bool (*is_overtaken)(void));
extern void note_upkeep(const char *kind);

#endif
