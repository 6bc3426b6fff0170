/*
 * apart.h
 *	  The processes of loaders whose triggers are slow.
 */
#ifndef REORG_WORKER_APART_H
#define REORG_WORKER_APART_H

#include "load/jobs.h"
#include "worker/side_workers.h"

extern void set_apart(Share *share, const SideTask *task, int64 loader_id);
extern void look_after_those_apart(Share *share);

#endif
