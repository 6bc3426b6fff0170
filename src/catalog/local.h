/*
 * local.h
 *	  Values that must not leave this database.
 */
#ifndef REORG_CATALOG_LOCAL_H
#define REORG_CATALOG_LOCAL_H

#include "base/store.h"

extern char *local_text(const char *kind, int64 id, Snapshot snapshot);

#endif
