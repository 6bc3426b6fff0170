/*
 * insert.h
 *	  Write logs to their tables, as each table's owner.
 */
#ifndef REORG_EVENTS_INSERT_H
#define REORG_EVENTS_INSERT_H

#include "events/logs.h"

extern void insert_logs(List *feeds, List *logs);

#endif
